"""The training samples, with their subjects and batches."""
