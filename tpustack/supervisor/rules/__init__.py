"""What happens to each run. Nothing here reads a clock or makes a call."""
