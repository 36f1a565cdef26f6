# A sweep on the TPU Research Cloud. Copy `expires` and `grants` from your own grant's mail: they decide what is free.
config:
  gcp:project: my-project
  gcp:zone: us-central2-b
  tpustack:accelerator: [v4-8, v6e-8, v5e-8]
  tpustack:zones: any
  tpustack:provisioning: [on-demand, spot]
  tpustack:maxCost: 10
  tpustack:maxEgress: 5
  tpustack:workload: mnist
  tpustack:sweep:
    learning_rate: [0.0003, 0.001, 0.003, 0.01]
    seed: [1, 2, 3]
  tpustack:maxParallel: 8
  tpustack:trc:
    expires: "2099-01-31"
    grants:
      - {zone: us-central2-b, type: v4, chips: 32}
      - {zone: us-central2-b, type: v4, chips: 32, spot: true}
      - {zone: us-central1-a, type: v5e, chips: 64, spot: true}
      - {zone: us-east1-d, type: v6e, chips: 64, spot: true}
