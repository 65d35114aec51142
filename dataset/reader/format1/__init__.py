"""The order that format 1 was released with, which only tf.data gives and which never changes."""
