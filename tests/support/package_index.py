"""A package index in a folder, with tiny stand-ins for the frameworks, so that tests decide what is published."""

import zipfile

from packaging.utils import canonicalize_name

FOR_TPU = "; extra == 'tpu'"
# As on the real index: old JAX requires a libtpu that is not there, and torch_xla does not name its torch.
PUBLISHED = [
    ("pip", "25.0"),
    ("numpy", "2.0"),
    ("six", "1.15.0"),
    ("six", "1.16.0"),
    *(("libtpu", version) for version in ("0.0.17", "0.0.21", "0.0.42", "0.0.55")),
    ("jax", "0.4.38", f"libtpu-nightly==0.1.dev1{FOR_TPU}"),
    ("jax", "0.6.2", f"libtpu==0.0.17.*{FOR_TPU}"),
    ("jax", "0.10.2", f"libtpu==0.0.42.*{FOR_TPU}"),
    ("flax", "0.10", "jax"),
    *(("torch", version) for version in ("2.8.0", "2.9.0", "2.9.1", "2.14.1")),
    ("torch_xla", "2.8.1", f"libtpu==0.0.17{FOR_TPU}"),
    ("torch_xla", "2.9.0", f"libtpu==0.0.21{FOR_TPU}"),
    ("accelerate", "1.0", "torch"),
    ("needs_new_torch", "1.0", "torch>=2.14"),
    ("needs_old_six", "1.0", "six<1.16"),
    ("tensorflow", "2.17.1"),
    ("tensorflow", "2.22.0"),
    ("tensorflow_tpu", "2.19.1"),
    ("tf_keras", "2.19.0", "tensorflow"),
]


class PackageIndex:
    def __init__(self, folder):
        self.folder = folder
        for each in PUBLISHED:
            self.publish(*each)
        self.publish("torch_tpu", "0.2.0", "torch>=2.11", "libtpu>=0.0.50", python=">=3.12")

    @property
    def url(self):
        return self.folder.as_uri()

    def publish(self, name, version, *requirements, python=">=3.8"):
        page = self.folder / canonicalize_name(name)
        page.mkdir(parents=True, exist_ok=True)
        about = [f"Name: {name}", f"Version: {version}", f"Requires-Python: {python}", "Provides-Extra: tpu"]
        about += (f"Requires-Dist: {each}" for each in requirements)
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(page / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", f"__version__ = {version!r}\n")
            wheel.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *about, ""]))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        links = (f'<a href="{each.name}">{each.name}</a>' for each in sorted(page.glob("*.whl")))
        (page / "index.html").write_text("\n".join(links))

    def use(self, monkeypatch, cache):
        """For this process and for any rehearsal that it starts afterwards."""
        monkeypatch.setenv("UV_DEFAULT_INDEX", self.url)
        monkeypatch.setenv("UV_CACHE_DIR", str(cache / "uv"))
        return self
