"""Refresh: its options, what it reuses, and the drift that it measures."""
