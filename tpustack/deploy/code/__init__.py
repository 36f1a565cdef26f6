"""The job's code: which files it has, and the mistakes that they show."""
