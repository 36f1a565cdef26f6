"""The job's inputs, wherever they are kept."""
