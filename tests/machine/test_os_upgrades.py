"""The boot script keeps Ubuntu from upgrading, or restarting, anything under a job. Their own readers judge it."""

import shutil
import subprocess

import pytest

from tpustack import startup_scripts


@pytest.mark.skipif(not (shutil.which("apt-config") and shutil.which("perl")), reason="needs apt and Perl")
def test_daily_upgrades_and_automatic_restarts_are_off_and_apt_waits_for_its_lock(tmp_path):
    script = startup_scripts.render(startup_scripts.Boot("bucket", "agent", "0"))
    lines = [line for line in script.splitlines() if "/etc/apt/" in line or "/etc/needrestart/" in line]
    read = """
    apt-config -c "$root"/etc/apt/apt.conf.d/* shell enabled APT::Periodic::Enable waits DPkg::Lock::Timeout
    perl -e 'do $ARGV[0]; print $nrconf{restart}' "$root"/etc/needrestart/conf.d/*.conf"""
    said = subprocess.check_output(["bash", "-euc", "\n".join(["root=$1", *lines, read]), "-", tmp_path], text=True)
    assert said == "enabled='0'\nwaits='900'\nl"
