# MNIST on two slices as one job. They are granted together, and asked for again together.
config:
  gcp:project: my-project
  gcp:zone: us-central1-a
  tpustack:accelerator: v5e-4
  tpustack:slices: 2
  tpustack:provisioning: spot
  tpustack:workload: mnist
  tpustack:maxCost: 20
  tpustack:maxWait: 12h
