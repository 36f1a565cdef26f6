"""A small client of Google Cloud on the standard library alone, shared by the agent, the supervisor and the commands."""
