# MNIST on one TPU7x host, which only Compute Engine offers. Flex-start needs Google's allowlist for it.
config:
  gcp:project: my-project
  gcp:zone: us-central1-c
  tpustack:accelerator: tpu7x-8
  tpustack:provisioning: flex-start
  tpustack:workload: mnist
  tpustack:maxCost: 20
  tpustack:maxWait: 12h
