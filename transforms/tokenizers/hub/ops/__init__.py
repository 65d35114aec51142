"""A tokenizer's `Rules` and tables, run in core TensorFlow ops."""
