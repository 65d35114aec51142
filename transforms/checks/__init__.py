"""Checks of the input's first records, and of the totals once all are read."""
