"""A bucket in a rehearsed cloud, made without Pulumi."""

import uuid

from tpustack.rehearsal.provider import kinds


def new_bucket(cloud, name=None, location="us-central1", **more):
    name = name or f"bucket-{uuid.uuid4().hex}"
    body = {
        "type": kinds.BUCKET,
        "inputs": {"name": name, "location": location, "uniformBucketLevelAccess": True, **more},
    }
    cloud.api.call("POST", "", "/_rehearsal/resources/create", body=body)
    return cloud.store(name)
