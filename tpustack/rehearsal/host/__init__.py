"""A rehearsed machine's hosts, as local processes."""
