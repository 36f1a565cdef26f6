"""The `tpustack` command: options and printing. Commands do not import each other."""
