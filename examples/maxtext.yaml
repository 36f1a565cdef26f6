# MaxText, from its published package, on synthetic data. Its checkpoints go to CHECKPOINT_URL.
config:
  gcp:project: my-project
  gcp:zone: us-central1-a
  tpustack:accelerator: v5e-8
  tpustack:spot: true
  tpustack:maxCost: 10
  tpustack:python: "3.12"
  tpustack:workdir: maxtext
  tpustack:env: {UV_RESOLUTION: lowest}  # MaxText's authors test with the lowest versions that it allows
  tpustack:run: >
    python -m maxtext.trainers.pre_train.train run_name="$RUN_ID" base_output_directory="$CHECKPOINT_URL"
    dataset_type=synthetic steps=1000 checkpoint_period=100 max_num_checkpoints_to_keep=2
  tpustack:rehearsal:
    run: >
      python -m maxtext.trainers.pre_train.train run_name="$RUN_ID" base_output_directory="$CHECKPOINT_URL"
      dataset_type=synthetic steps=300 checkpoint_period=100 max_num_checkpoints_to_keep=2
      hardware=cpu skip_jax_distributed_system=true attention=dot_product enable_tensorboard=false
      base_emb_dim=64 base_mlp_dim=128 base_num_decoder_layers=1 base_num_query_heads=2 base_num_kv_heads=2
      head_dim=32 vocab_size=256 max_target_length=64 per_device_batch_size=1
