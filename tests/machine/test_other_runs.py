"""A careless job, with its own account, among the files of others."""

from tests.support.project import eventually

TIDY = """
import json, os, urllib.error, urllib.parse, urllib.request
host, path = os.environ["STORAGE_EMULATOR_HOST"], f"/storage/v1/b/{os.environ['STORAGE_BUCKET'][5:]}/o"

def write(name):
    urllib.request.urlopen(f"{host}/upload{path}?uploadType=media&name={name}", b"mine")

def delete(name):
    urllib.request.urlopen(urllib.request.Request(f"{host}{path}/{urllib.parse.quote(name, '')}", method="DELETE"))

write("shared/new.txt")
write(f"runs/{os.environ['RUN_ID']}/checkpoints/old.pt")
for name in (item["name"] for item in json.load(urllib.request.urlopen(host + path))["items"]):
    for damage in (write, delete) if name.endswith((".pt", ".tar.gz", ".pyz")) else ():
        try:
            damage(name)
            print("damaged", name)
        except urllib.error.HTTPError as error:
            assert error.code == 403
"""


def test_a_job_that_tidies_the_whole_bucket_damages_only_its_own_files(deployed):
    deployed.submit(run='echo weights > "$MODEL_DIR/model.pt"').ends("succeeded")
    first, store = deployed.folder, deployed.folder.store
    assert eventually(lambda: store.stat(first.model + "model.pt").held, 30)
    for name in ("runs/other-0123456789/checkpoint-url/0/live.pt", "mine/model.pt"):
        store.write(name, b"not this stack's")
    deployed.file("src/tidy.py", TIDY)
    deployed.submit(workdir="src", run="python tidy.py").ends("succeeded")
    damaged = {line.partition("damaged ")[2] for line in deployed.log().splitlines() if "damaged " in line}
    assert damaged == {f"{deployed.folder.prefix}checkpoints/old.pt"}
    assert store.read(first.model + "model.pt")[0] == b"weights\n"
    assert store.read("shared/new.txt")[0] == b"mine"
