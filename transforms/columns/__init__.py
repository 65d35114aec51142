"""Work on whole columns, in NumPy, Arrow and TensorFlow."""
