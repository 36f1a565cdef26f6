"""What Google offers: accelerators, runtimes and prices."""
