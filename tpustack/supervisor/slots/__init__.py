"""Which run gets which slot and machine, and what to delete, arm and create there."""
