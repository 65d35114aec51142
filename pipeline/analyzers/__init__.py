"""The tf.Transform analyzers. Each keeps its results by part, so that a refresh adds to them."""
