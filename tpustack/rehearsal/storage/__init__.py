"""The stand-in for Cloud Storage."""
