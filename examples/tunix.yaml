# Tunix's supervised trainer, from its published package, trains a small Llama on three books.
config:
  gcp:project: my-project
  gcp:zone: us-central1-a
  tpustack:accelerator: v5e-1
  tpustack:spot: true
  tpustack:maxCost: 5
  tpustack:workdir: tunix
  tpustack:data: sample://prose
  tpustack:run: python train.py
  tpustack:params: {layers: 6, width: 512, length: 512, batch_size: 32, steps: 2000, save_every: 200}
  tpustack:rehearsal:
    params: {layers: 1, width: 64, length: 64, batch_size: 16, steps: 600, save_every: 200}
