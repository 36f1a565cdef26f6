"""A private regional bucket."""

from collections.abc import Mapping

import pulumi
import pulumi_gcp as gcp

# An import fails on any difference, so an adopted bucket is left as it is.
_LEFT_AS_FOUND = [
    "forceDestroy",
    "labels",
    "location",
    "project",
    "publicAccessPrevention",
    "softDeletePolicy",
    "uniformBucketLevelAccess",
]


class Bucket(pulumi.ComponentResource):
    """`keep` leaves the bucket at `destroy`, and `adopt` takes over a kept one. Unless `force_destroy`, a bucket
    that still holds objects cannot be deleted."""

    bucket_name: pulumi.Output[str]
    url: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        project: pulumi.Input[str],
        region: str,
        bucket_name: str,
        keep: bool = True,
        adopt: bool = False,
        force_destroy: bool = False,
        soft_delete_days: int = 0,
        labels: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("tpustack:index:Bucket", name, None, opts)
        bucket = gcp.storage.Bucket(
            bucket_name,  # so that another name is another resource, which can be made or adopted beside this one
            project=project,
            name=bucket_name,
            location=region.upper(),
            uniform_bucket_level_access=True,
            public_access_prevention="enforced",
            # With Google's default, every replaced checkpoint would be kept, and billed, for a week.
            soft_delete_policy=gcp.storage.BucketSoftDeletePolicyArgs(
                retention_duration_seconds=soft_delete_days * 86400
            ),
            force_destroy=force_destroy,
            labels=labels,
            opts=pulumi.ResourceOptions(
                parent=self,
                retain_on_delete=keep,
                import_=bucket_name if adopt else None,
                ignore_changes=_LEFT_AS_FOUND if adopt else None,
            ),
        )
        self.bucket_name, self.url = bucket.name, pulumi.Output.concat("gs://", bucket.name)
        self.register_outputs({"bucketName": self.bucket_name, "url": self.url})
