"""The run directory: writing, CSV files, summary migration and recovery."""
