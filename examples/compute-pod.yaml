# MNIST on the four hosts of a spot pod, rented through Compute Engine as an instance group.
config:
  gcp:project: my-project
  gcp:zone: us-east5-a
  tpustack:accelerator: v6e-16
  tpustack:api: compute
  tpustack:provisioning: spot
  tpustack:params: {batch_size: 256, learning_rate: 0.08}
  tpustack:workload: mnist
  tpustack:maxCost: 20
  tpustack:maxWait: 12h
