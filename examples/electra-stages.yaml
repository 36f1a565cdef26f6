# From a corpus to a classifier: prepares the text on a CPU, then pretrains ELECTRA and fine-tunes it on one TPU.
config:
  gcp:project: my-project
  gcp:zone: us-central1-a
  tpustack:accelerator: v5e-4
  tpustack:workload: electra
  tpustack:spot: true
  tpustack:maxCost: 20
  tpustack:stages:
    prepare:
      accelerator: cpu
      data: sample://prose
      params: {task: prepare, vocab_size: 32000, do_lower_case: false, strip_accents: false}
    pretrain:
      data: stage://prepare
      params: {model_size: small, num_train_steps: 2000, num_warmup_steps: 200}
    finetune:
      data: {pretrained: "stage://pretrain", labelled: "sample://authors"}
      params: {task: finetune}
