"""From the text of a stack file to valid settings."""
