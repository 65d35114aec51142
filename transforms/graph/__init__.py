"""The transform graph: the `preprocessing_fn`, and the means to apply it. It needs no Beam."""
