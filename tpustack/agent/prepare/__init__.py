"""Makes a host ready for a job: its code, data and environment, and nothing left from the last run."""
