"""From `image` to a digest, against a registry on loopback."""

import json
from unittest import mock

import pytest

from tests.support import images
from tests.support.world import World
from tpustack.api.checking import check_stack
from tpustack.deploy.images import pinning, registry
from tpustack.deploy.requests import prepare
from tpustack.spec import image_name
from tpustack.spec.image_name import ImageName
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput
from tpustack.workspace import container_engine, unsandboxed

GIB = 2**30
HUB = "trainer:v1"
PRIVATE = "us-east5-docker.pkg.dev/some-project/images/trainer:v1"
USUAL = {"gcp:project": "some-project", "gcp:zone": "us-east5-a", "accelerator": "v6e-16", "run": "true", "maxCost": 99}


def no_credentials():
    raise BadInput("There are no credentials.")


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """It answers for every registry."""
    with images.ImageServer() as served:
        monkeypatch.setattr(registry, "base_url", lambda name: f"http://{served.address}")
        monkeypatch.setattr(pinning, "google_token", no_credentials)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        served.push("library/trainer:v1", size=2 * GIB, processors=("arm64", "amd64"))
        served.push("some-project/images/trainer:v1", size=GIB)
        served.private.add("some-project/images/trainer")
        yield served


@pytest.fixture
def file(tmp_path):
    def write(**settings):
        lines = "".join(f"  {key}: {json.dumps(value)}\n" for key, value in (USUAL | settings).items())
        (tmp_path / "Pulumi.exp.yaml").write_text(f"config:\n{lines}")
        return stackfile.read_stack(tmp_path, "exp")

    return write


@pytest.mark.parametrize(
    ("given", "parts"),
    [
        ("python", ("docker.io", "library/python", "latest")),
        ("docker:27", ("docker.io", "library/docker", "27")),
        ("docker:rocm/jax:0.4", ("docker.io", "rocm/jax", "0.4")),
        ("docker://ghcr.io/a/b/c:v1.2_x", ("ghcr.io", "a/b/c", "v1.2_x")),
        (f"localhost:5000/a:v1@sha256:{'a' * 64}", ("localhost:5000", "a", f"sha256:{'a' * 64}")),
    ],
)
def test_a_name_is_read_as_docker_reads_it(given, parts):
    assert ImageName.parse(image_name.read(given)) == parts


@pytest.mark.parametrize(
    ("given", "repository"),
    [
        ("us-docker.pkg.dev/lab/images/team/trainer", ("lab", "us", "images")),
        ("us-docker.pkg.dev/example.com/lab/images/trainer", ("example.com:lab", "us", "images")),
        ("us-docker.pkg.dev/example.com/lab/images", None),
        ("eu.gcr.io/lab/trainer.v2", ("lab", "europe", "eu.gcr.io")),
        ("gcr.io/example.com/lab/trainer", ("example.com:lab", "us", "gcr.io")),
        ("ghcr.io/example.com/lab/trainer", None),
    ],
)
def test_a_private_image_is_granted_in_its_own_project(given, repository):
    assert ImageName.parse(given).repository == repository


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image": "--privileged"}, "is not an image's name"),
        ({"image": "Team/Trainer; ls"}, "is not an image's name"),
        ({"image": "./Dockerfile"}, "builds no image"),
        ({"image": "127.0.0.1:5000/trainer"}, "no machine reaches"),
        ({"image": HUB, "python": "3.12"}, "uses the image's Python"),
        ({"image": HUB, "run": None, "workload": "mnist"}, "cannot run workload"),
        ({"image": HUB, "run": "python train.py"}, "give its full path"),
        ({"image": "trainer:v2"}, "has no v2 of library/trainer"),
        ({"image": "team/arm"}, "is for linux/arm64, .* --platform linux/amd64"),
        ({"image": "team/others"}, "is for linux/arm64 and linux/s390x"),
        ({"image": "team/huge"}, "when it is unpacked, and the boot disk has room for .* smaller image.$"),
        ({"image": "team/huge", "accelerator": "cpu"}, "or set bootDiskGb: 140"),
        ({"image": "some-project/images/trainer:v1"}, "only from Artifact Registry"),
    ],
)
def test_an_image_that_would_fail_on_the_machine_is_refused(server, file, settings, message):
    server.push("team/arm", processors=["arm64"])
    server.push("team/others", processors=["arm64", "s390x"])
    server.push("team/huge", size=30 * GIB)
    with pytest.raises(BadInput, match=f"(?m){message}"):
        prepare(load(file(**settings)), None, print)


def test_check_shows_the_digest_the_price_of_the_pull_and_what_is_not_installed(server, file, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/requirements.txt").write_text("no-such-package\n")
    found = check_stack(file(image=HUB, workdir="src"), print)
    assert server.tags["library/trainer", "v1"][:19] in found.summary["image"]
    assert "through NAT costs $0.36 for each new machine" in found.summary["image"]  # four hosts
    assert any("requirements.txt is not installed" in each for each in found.warnings)
    assert "NAT" not in check_stack(file(image=HUB, network={"externalIps": True}), print).summary["image"]


def test_a_stack_stays_at_its_digest_until_image_changes(server, capsys):
    world = World(image=HUB).up()
    first, first_id = world.requests[0].job.image, world.run_id
    server.push("library/trainer:v1", Env=["NEW=1"])
    newest, said = server.tags["library/trainer", "v1"], []
    assert prepare(world.stack, world.connection, said.append).requests[0].id == first_id
    assert f"set image to {HUB}@{newest}" in " ".join(said)

    server.status = 429
    assert world.up().requests[0].job.image == first
    with pytest.raises(BadInput, match=r"docker\.io answers 429"):
        world.up(image="trainer:other")
    server.status = 0
    assert world.up(image=f"docker.io/library/trainer@{first.digest}").run_id == first_id
    assert world.up(image=HUB, onChange="restart").run_id != first_id


def test_a_digest_that_was_deleted_is_replaced_by_the_tag(server):
    world = World(image=HUB, onChange="restart").up()
    del server.blobs[world.requests[0].job.image.digest]
    server.push("library/trainer:v1", Env=["NEW=1"])
    assert world.up().requests[0].job.image.digest == server.tags["library/trainer", "v1"]


def test_only_a_private_image_needs_credentials_and_a_grant(server, file, monkeypatch):
    assert "was not checked" in prepare(load(file(image=PRIVATE)), None, print).warnings[0]
    monkeypatch.setattr(pinning, "google_token", lambda: "someone else's")
    with pytest.raises(BadInput, match=r"ask for roles/artifactregistry\.reader"):
        prepare(load(file(image=PRIVATE)), None, print)

    monkeypatch.setattr(pinning, "google_token", lambda: "made-up")
    launch = prepare(load(file(image=PRIVATE)), None, print)
    assert launch.image_repositories == ["projects/some-project/locations/us-east5/repositories/images"]
    assert prepare(load(file(image=PRIVATE.replace("us-east5", "us"))), None, print).images[0].digest
    with pytest.raises(BadInput, match="is in us-east, so each host in us-east5 would pay"):
        prepare(load(file(image=PRIVATE.replace("us-east5", "us-east"))), None, print)
    server.private.clear()
    assert prepare(load(file(image=PRIVATE)), None, print).image_repositories == []


def test_the_users_token_goes_only_to_the_registry_itself(server):
    name = ImageName.parse(PRIVATE)
    with images.ImageServer() as other:
        server.address, address = other.address, server.address  # its challenge now names the other host
        with mock.patch.object(registry, "base_url", lambda name: f"http://{address}"), pytest.raises(registry.Denied):
            registry.Registry(name, ("oauth2accesstoken", "made-up")).describe(name.version)
        assert other.asked


def test_the_registrys_own_token_does_not_go_to_another_host_either(server):
    client = registry.Registry(ImageName.parse(PRIVATE), ("oauth2accesstoken", "made-up"))
    client.describe(ImageName.parse(PRIVATE).version)
    with images.ImageServer() as other:
        client._sign_in(f'Bearer realm="http://{other.address}/token"')
        assert other.authorizations == [""]


def test_a_stage_has_the_stacks_image_unless_it_is_a_built_in(file):
    stages = {"own": {"run": "true"}, "other": {"after": "own", "workload": "matmul", "accelerator": "v6e-8"}}
    stack = load(file(image=HUB, run=None, stages=stages))
    assert [part.settings.image for part in stack.parts] == [HUB, None]


def test_a_rehearsal_without_an_engine_says_what_to_install(file, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match=r"it has neither\. Install one"):
        unsandboxed.settle(load(file(image=HUB, target="local")), tmp_path)
    (tmp_path / "docker").write_text("#!/bin/sh\necho 'Cannot connect to the Docker daemon.' >&2; exit 1\n")
    (tmp_path / "docker").chmod(0o755)
    with pytest.raises(BadInput, match=r"docker does not work \(Cannot connect to the Docker daemon\)"):
        container_engine.find()
