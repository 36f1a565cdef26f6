import contextlib
import json
import os
import re
import socket
import urllib.error
import urllib.request

import psutil
import pytest

from tests.support.project import eventually


def test_the_notebook_is_private_keeps_its_files_and_ends_when_idle(deployed):
    notebook = {"run": None, "workload": "notebook", "accelerator": "v5e-1", "params": {"idle_minutes": 0.4}}
    deployed.submit(**notebook)
    eventually(lambda: (status := deployed.status) and (status.state == "running" or status.settled))
    if "does not satisfy Python>=" in deployed.log() and not os.environ.get("CI"):
        pytest.skip("JupyterLab's packages need a later patch release of this Python, and tests download none")
    deployed.until("running")
    eventually(lambda: "JupyterLab is up" in deployed.log() or deployed.status.settled)
    tunnel = deployed.start("tpustack", "tunnel", "-s", "exp")
    lab, token = re.fullmatch(r"JupyterLab: (\S+)/lab\?token=(\w+)\n", tunnel.stdout.readline()).groups()
    board = tunnel.stdout.readline().split()[1]

    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(f"{lab}/api/contents")
    empty = {"type": "notebook", "content": {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}}
    urllib.request.urlopen(
        urllib.request.Request(f"{lab}/api/contents/a.ipynb?token={token}", json.dumps(empty).encode(), method="PUT")
    )
    eventually(lambda: "TensorBoard " in deployed.log())
    assert urllib.request.urlopen(board).status == 200
    ports = {int(re.search(r":(\d+)", url[5:])[1]) for url in (lab, board)}
    listening = [each for each in psutil.net_connections() if each.status == "LISTEN" and each.laddr.port in ports]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

    deployed.ends("succeeded")
    assert "a.ipynb" in deployed.model()
    assert token not in deployed.log()
    assert tunnel.wait() == 0


def test_tensorboard_serves_the_events_of_a_machine_that_has_gone(deployed):
    deployed.submit(run='mkdir "$MODEL_DIR/train"; touch "$MODEL_DIR/train/events.out.tfevents.1.host"').ends(
        "succeeded"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    board = deployed.start("tpustack", "tensorboard", "-s", "exp", "--port", port)

    def runs():
        assert board.poll() is None, board.communicate()
        with contextlib.suppress(OSError):
            return json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/data/environment"))

    assert eventually(runs)["data_location"].endswith(deployed.run_id)
    assert list(deployed.root.glob(f".tpustack/tensorboard/{deployed.run_id}/train/events.*"))
    board.terminate()
    board.communicate()
