# Levanter, from its published package, trains a small GPT-2 on three books. Its checkpoints go to CHECKPOINT_URL.
config:
  gcp:project: my-project
  gcp:zone: us-central1-a
  tpustack:accelerator: v5e-1
  tpustack:spot: true
  tpustack:maxCost: 5
  tpustack:python: "3.12"
  tpustack:workdir: levanter
  tpustack:data: sample://prose
  tpustack:run: |
    python prepare.py
    python -m levanter.main.train_lm --config_path config.yaml \
      --trainer.id "$RUN_ID" --trainer.checkpointer.base_path "$CHECKPOINT_URL"
  tpustack:rehearsal:
    run: |
      export http_proxy=http://127.0.0.1:9  # or Levanter asks Google's metadata address for its zone
      python prepare.py
      python -m levanter.main.train_lm --config_path config.yaml \
        --trainer.id "$RUN_ID" --trainer.checkpointer.base_path "$CHECKPOINT_URL" \
        --trainer.require_accelerator false --trainer.checkpointer.save_interval 5s \
        --trainer.num_train_steps 1000 --trainer.train_batch_size 8 \
        --model.max_seq_len 64 --model.hidden_dim 32 --model.num_layers 1
