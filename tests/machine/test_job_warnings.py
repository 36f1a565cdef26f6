"""A line of the job's output can be a warning in its status."""

from types import SimpleNamespace

from tpustack.agent.report.log import Log
from tpustack.workloads.checks import warn


def test_a_workloads_warning_is_kept_once_and_without_secrets(capsys):
    warn("Half of s3cret-value is lost.")
    line = capsys.readouterr().out.encode()
    log = Log(SimpleNamespace())
    log.hide("s3cret-value")
    for chunk in (line[:9], line[9:30], line[30:], b"echo " + line.replace(b"Half", b"All"), line[:-1] + b"\r\n"):
        log.feed(chunk)
    assert log.warnings == ["Half of [secret] is lost."]
