# Hugging Face's Trainer on one TPU chip. tpustack finds torch among the requirements, and adds its torch_xla.
config:
  gcp:project: my-project
  gcp:zone: us-central1-a
  tpustack:accelerator: v5e-1
  tpustack:spot: true
  tpustack:maxCost: 5
  tpustack:workdir: huggingface
  tpustack:data: sample://prose
  tpustack:run: python train.py
  tpustack:params: {layers: 6, width: 512, length: 256, batch_size: 32, steps: 2000, save_every: 200}
  tpustack:rehearsal:
    params: {layers: 1, width: 32, length: 32, batch_size: 8, steps: 100, save_every: 10}
