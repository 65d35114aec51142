"""Tokenizers in Hugging Face's format. Only `ops` needs TensorFlow."""
