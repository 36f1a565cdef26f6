"""Importing this keeps the state of a test's or a benchmark's stacks out of the user's home folder."""

import os
import tempfile

FOLDER = tempfile.TemporaryDirectory(prefix="tpustack-tests-")
os.environ["XDG_DATA_HOME"] = FOLDER.name
