"""A private VPC whose hosts can reach out, and cannot be reached."""

import zlib

import pulumi
import pulumi_gcp as gcp

from tpustack.deploy.permissions import NAT_PORTS


class Network(pulumi.ComponentResource):
    network_id: pulumi.Output[str]
    subnetwork_id: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        project: pulumi.Input[str],
        region: str,
        network_name: str,
        nat: bool = True,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("tpustack:index:Network", name, None, opts)
        child, regional = pulumi.ResourceOptions(parent=self), f"{network_name}-{region}"
        network = gcp.compute.Network(
            name, project=project, name=network_name, auto_create_subnetworks=False, opts=child
        )
        subnetwork = gcp.compute.Subnetwork(
            f"{name}-{region}",
            project=project,
            name=regional,
            region=region,
            network=network.id,
            ip_cidr_range=address_range(region),
            private_ip_google_access=True,
            opts=child,
        )
        if nat:  # Private Google Access reaches Google's APIs alone; pip and git need this
            router = gcp.compute.Router(
                f"{name}-{region}", project=project, name=regional, region=region, network=network.id, opts=child
            )
            gcp.compute.RouterNat(
                f"{name}-{region}",
                project=project,
                name=regional,
                region=region,
                router=router.name,
                nat_ip_allocate_option="AUTO_ONLY",
                source_subnetwork_ip_ranges_to_nat="ALL_SUBNETWORKS_ALL_IP_RANGES",
                min_ports_per_vm=NAT_PORTS,
                opts=child,
            )
        self.network_id, self.subnetwork_id = network.id, subnetwork.id
        self.register_outputs({"networkId": self.network_id, "subnetworkId": self.subnetwork_id})


def address_range(region: str) -> str:
    """A /20 that depends on the region, so that a stack that moves can hold its old and new subnets at once."""
    block = zlib.crc32(region.encode()) % 2048
    return f"10.{block // 16}.{block % 16 * 16}.0/20"
