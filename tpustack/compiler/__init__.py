"""`check --compile`: Google's TPU compiler, run on this computer. See docs/compile.md."""
