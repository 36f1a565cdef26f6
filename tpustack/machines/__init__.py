"""A driver for each kind of machine, behind one protocol. No other code needs to know the kinds."""
