"""The `tpustack` command: options and printing. Commands do not import each other."""

import gc

# Most of a command's time goes to imports, whose classes the collector would search again and again.
gc.set_threshold(50_000)
