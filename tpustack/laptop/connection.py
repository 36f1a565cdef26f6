"""The released import path of `tpustack.workspace.connection`."""

from tpustack.workspace.connection import Connection, connect, lend_secrets

__all__ = ["Connection", "connect", "lend_secrets"]
