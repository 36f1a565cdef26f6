"""Which files look like credentials. They are never uploaded, unless a `.tpustackignore` names them."""

import re
from collections.abc import Mapping
from pathlib import Path

from tpustack.deploy.code.file_tree import File
from tpustack.spec import tokens

REASON = "it looks like credentials"
MOST_READ = 1000  # data may have 200,000 small JSON files
_NAME = re.compile(
    r"\.env([._-].+)?|.+\.env|\.envrc|[._]netrc|\.(npmrc|pypirc|boto|s3cfg|pgpass|dockercfg|git-credentials|vault-token)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|jks|keystore|ppk|kdbx|tfstate)|kubeconfig|rclone\.conf"
    r"|(kaggle|application_default_credentials|client_secrets?.*)\.json|(credentials|access_tokens)\.db|stored_tokens"
    r"|\.?(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt))?"
    r"|\.?((hf|huggingface|github|gh|wandb|openai|api|access|auth)[_-]?)?(token|api[_-]?key)(\.txt)?"
)
_TEMPLATE = re.compile(r"\b(example|sample|template|dist)\b")
_PLACE = re.compile(r"(^|/)(\.ssh/|\.gnupg/|\.aws/|\.azure/|\.config/gcloud/|\.kube/config$|\.docker/config\.json$)")
_HINT = re.compile(r"key|token|secret|cred|auth|account|passw|^id_|\.pem$|-[0-9a-f]{12}\.json$")
_CONTENT = re.compile(rf"""(\A\s*|["']|\n){tokens.PRIVATE_KEY}|"(refresh_token|client_secret)": *"[^"\s]{{20}}""")
_KEY_SIZES = range(20, 8000)
_PROGRAMS = (".py", ".sh", ".ipynb", ".md", ".rst")


def among(files: list[File], linked: Mapping[str, Path]) -> set[str]:
    """`linked` has the target of each file that is a link."""
    found = {name for name, target in linked.items() if _has_the_name(target.as_posix())}
    found.update(file.name for file in files if _has_the_name(file.name))
    small = [file for file in files if file.size in _KEY_SIZES and not file.name.endswith(_PROGRAMS)]
    hinted = [file for file in small if _HINT.search(file.name.rpartition("/")[2].lower())]
    others = sorted((file for file in small if file.name.endswith(".json")), key=lambda file: file.name.count("/"))
    return found | {file.name for file in [*hinted, *others][:MOST_READ] if _has_the_content(file)}


def _has_the_name(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    if _NAME.fullmatch(name):
        return not _TEMPLATE.search(name)
    return "/" in path and bool(_PLACE.search(path))


def _has_the_content(file: File) -> bool:
    text = file.text()
    return bool(_CONTENT.search(text)) or (len(text.split()) == 1 and tokens.is_issued(text.strip()))
