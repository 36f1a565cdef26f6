"""The stand-in for a project's policies, Scheduler jobs and functions."""
