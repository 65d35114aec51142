"""From a histogram of lengths to the shapes of a dataset."""
