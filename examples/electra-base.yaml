# A published recipe for a Japanese ELECTRA-base, with its hparams pasted as they were, on the original's data folder.
config:
  gcp:project: my-project
  gcp:zone: us-central1-b
  tpustack:accelerator: v3-8
  tpustack:workload: electra
  tpustack:data: gs://my-corpus/electra
  tpustack:params: {"use_tpu":true, "num_tpu_cores":8, "tpu_name":"electra-tpu", "vocab_size":64000, "do_lower_case":false, "num_train_steps":500000, "train_batch_size":512, "generator_hidden_size":1.0, "model_size":"base"}
  tpustack:maxDuration: 7d
  tpustack:maxCost: 1400
