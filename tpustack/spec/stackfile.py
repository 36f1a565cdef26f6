"""The released import path of `tpustack.spec.parsing.stackfile`."""

from tpustack.spec.parsing.stackfile import StackFile, find_root, read_file, read_stack, stack_names, with_engine

__all__ = ["StackFile", "find_root", "read_file", "read_stack", "stack_names", "with_engine"]
