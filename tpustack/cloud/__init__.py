"""A small client of Google Cloud. The agent uses it, so it needs only the standard library."""
