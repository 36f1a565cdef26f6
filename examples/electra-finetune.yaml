# Fine-tunes a pretrained ELECTRA to tell three authors apart.
config:
  gcp:project: my-project
  gcp:zone: us-central2-b
  tpustack:accelerator: v4-8
  tpustack:workload: electra
  tpustack:data:
    pretrained: gs://my-models/electra # or hf://OWNER/MODEL, or stack://NAME for a pretraining stack's results
    labelled: sample://authors
  tpustack:params: {task: finetune, learning_rate: 0.0003}
  tpustack:maxDuration: 1h
  tpustack:rehearsal: # with no pretrained run to hand, it starts from random weights
    data: sample://authors
    params: {task: finetune, from_scratch: true}
