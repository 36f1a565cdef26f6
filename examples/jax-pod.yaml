# A Flax model that is sharded over a spot pod of two hosts. Orbax saves it to CHECKPOINT_URL, which all hosts share.
# To see it resume: tpustack rehearse jax-pod --fault preempt@checkpoint --follow
config:
  gcp:project: my-project
  gcp:zone: us-central2-b
  tpustack:accelerator: v4-16
  tpustack:spot: true
  tpustack:workdir: jax-pod
  tpustack:run: python train.py
  tpustack:framework: jax
  tpustack:params: {steps: 50000, save_every: 5000}
  tpustack:maxCost: 20
  tpustack:rehearsal: {params: {steps: 100, save_every: 10}}
