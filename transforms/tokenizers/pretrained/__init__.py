"""Supports tokenizers in Hugging Face's format. Only `ops` needs TensorFlow."""
