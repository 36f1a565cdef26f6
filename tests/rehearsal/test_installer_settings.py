"""What a rehearsed host gets from the user's shell."""

import random
import string
import urllib.parse

import pytest

from tpustack.rehearsal.host.installer_settings import pass_on, without_passwords
from tpustack.rehearsal.host.sandbox import Sandbox
from tpustack.workspace import bubblewrap


def test_an_address_keeps_its_host_and_path_and_loses_its_password():
    generator = random.Random(0)
    for _ in range(300):
        typed = "".join(generator.choices(string.punctuation + "abc", k=8))
        secret = generator.choice([urllib.parse.quote(typed, safe=""), "p@ss:word"])
        user, query = generator.choice([(f"me:{secret}@", ""), (f"{secret}@", ""), ("", f"?token={secret}")])
        around = generator.choice(["{}", "lab={} https://b.test/simple", 'url = "{}"\n', "index-url = {}\r\n"])
        given = around.format(f"https://{user}a.test:8/simple{query}")
        assert without_passwords(given) == around.format("https://a.test:8/simple")


@pytest.mark.parametrize(("given", "kept"), [("me:secret@proxy:3128", "proxy:3128"), ("/certs/a@b", "/certs/a@b")])
def test_a_proxy_needs_no_scheme_and_a_path_has_no_password(given, kept):
    assert without_passwords(given) == kept


def test_settings_files_are_copied_without_passwords_and_named_paths_are_lent(tmp_path, monkeypatch):
    (tmp_path / "host/etc").mkdir(parents=True)
    (tmp_path / "uv.toml").write_text('index-url = "https://me:secret@a.test/simple"\n')
    certificate, index = tmp_path / "our lab.pem", tmp_path / "an index"
    certificate.touch()
    given = {"UV_CONFIG_FILE": tmp_path / "uv.toml", "SSL_CERT_FILE": certificate, "UV_ENV_FILE": tmp_path / ".env"}
    for name, value in {**given, "UV_INDEX": f"https://a.test/simple lab={index.as_uri()}"}.items():
        monkeypatch.setenv(name, str(value))
    passed = pass_on(Sandbox(tmp_path / "host"))
    assert (tmp_path / f"host{passed['UV_CONFIG_FILE']}").read_text() == 'index-url = "https://a.test/simple"\n'
    assert passed["SSL_CERT_FILE"] == str(bubblewrap.inside(certificate))
    assert passed["UV_INDEX"] == f"https://a.test/simple lab={bubblewrap.inside(index).as_uri()}"
    assert "UV_ENV_FILE" not in passed
