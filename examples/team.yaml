# No job: lets one GitHub repository's pull requests preview the stacks beside it, read-only and with no key.
config:
  gcp:project: my-project
  gcp:zone: us-central1-b
  tpustack:ci: {github: my-lab/experiments, repositoryId: "123456789"} # gh api repos/my-lab/experiments --jq .id
  tpustack:network: {externalIps: true} # this stack has no machine, so it needs no NAT
