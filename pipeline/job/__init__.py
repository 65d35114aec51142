"""What every stage knows of a run: its job, its parts, its folders and its results."""
