"""Runs a tokenizer's `Rules` and tables in core TensorFlow ops."""
