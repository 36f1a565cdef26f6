# MNIST at about half the on-demand price: the request waits for free, and the machine is not preempted.
config:
  gcp:project: my-project
  gcp:zone: us-east5-a
  tpustack:accelerator: v6e-4
  tpustack:provisioning: flex-start
  tpustack:workload: mnist
  tpustack:maxCost: 20
  tpustack:maxWait: 12h
