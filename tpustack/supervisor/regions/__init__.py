"""Moving a run's files to the region of its next machine."""
