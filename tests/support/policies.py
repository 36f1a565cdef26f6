"""Organisation policies in a rehearsed cloud."""

from tpustack.rehearsal.provider import kinds


def allow(*values):
    return {"listPolicy": {"allowedValues": list(values)}}


def enforce():
    return {"booleanPolicy": {"enforced": True}}


def set_policies(project, policies):
    """These replace any earlier ones."""

    def call(verb, **body):
        project.cloud.api.call("POST", "", f"/_rehearsal/resources/{verb}", body={"type": kinds.ORG_POLICY, **body})

    call("delete", id="")  # so that the store's file exists
    for earlier in project.resources.get("OrganizationPolicy", []):
        call("delete", id=earlier)
    for constraint, policy in policies.items():
        call("create", inputs={"constraint": f"constraints/{constraint}", **policy})
