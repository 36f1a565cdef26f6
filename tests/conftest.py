"""What every test needs: no look-up of the cloud's metadata address, the shared fixtures, and the `slow` marker.

`make test-fast` leaves out the tests that are marked `slow`. A test gets that marker by itself if it uses one of
SLOW_FIXTURES or lies in one of SLOW_FOLDERS. Give it to any other test that starts Pulumi's engine or a container,
downloads something or takes more than about two seconds.
"""

import gc
import os
from pathlib import Path

import pytest

from tests.support import data_folder  # noqa: F401

CLOSED_PORT = "127.0.0.1:9"
os.environ.update(
    GCE_METADATA_HOST=CLOSED_PORT,
    GCE_METADATA_IP=CLOSED_PORT,
    GCE_METADATA_ROOT=CLOSED_PORT,
    NO_GCE_CHECK="true",
    TPU_SKIP_MDS_QUERY="1",
    JAX_PLATFORMS="cpu",
    CLOUDSDK_CORE_CHECK_GCE_METADATA="false",
    AWS_EC2_METADATA_DISABLED="true",
    PULUMI_SKIP_UPDATE_CHECK="true",
    UV_PYTHON_DOWNLOADS="never",
)
SLOW_FIXTURES = {"template", "storage_server", "project", "conda", "shared", "release_source"}  # and those that use one
SLOW_FOLDERS = {"engine", "plans", "workloads"}


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test-fast`")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or item.path.parent.name in SLOW_FOLDERS:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.parent.name != "machine")  # these mostly wait, so they run beside busy ones
    gc.freeze()  # or every collection of garbage searches all the modules and tests again
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def tester(tmp_path_factory):
    """Machines are labelled with their owner. pytest must first name its own folder after the real user."""
    tmp_path_factory.getbasetemp()
    os.environ.update(LOGNAME="tester", USER="tester")


@pytest.fixture(scope="session")
def conda():
    """Installs programs from conda-forge, and returns their folder."""
    from tests.support import tools

    return tools.conda


@pytest.fixture(scope="session")
def storage_server(tmp_path_factory):
    """A connection to a rehearsed cloud that has nothing deployed."""
    from tpustack.workspace import rehearsal_process
    from tpustack.workspace.connection import connect

    root = tmp_path_factory.mktemp("storage")
    yield connect(local=True, root=root)
    rehearsal_process.shut_down(root)


@pytest.fixture
def store(storage_server):
    """A new, empty bucket on that server, as a `Store`. It needs no engine."""
    from tests.support.buckets import new_bucket

    return new_bucket(storage_server)


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout that holds real data and the original tools' outputs."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the reference data in {folder}")
        pytest.skip(f"no reference data in {folder}")
    return folder


@pytest.fixture
def project(tmp_path):
    """A new project, in a folder whose name has a space."""
    from tests.support.project import Project

    with Project.create(tmp_path / "my project") as made:
        yield made


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """A project after one real `pulumi up`, made once for all test processes."""
    from tests.support.project import make_template

    base = tmp_path_factory.getbasetemp()
    return make_template(base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)


@pytest.fixture
def deployed(template, tmp_path):
    """A copy of the template, with a cloud of its own."""
    from tests.support.project import Project

    with Project.copy(template, tmp_path / "my project") as made:
        yield made
