"""What a dataset's folder holds, in every released format."""
