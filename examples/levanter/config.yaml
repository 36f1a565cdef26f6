# Levanter's own configuration. The stack file adds the paths that belong to the run.
data:
  tokenizer: ./tokenizer
  components:
    books:
      source: {type: url, train_urls: [books.jsonl]}
model: {type: gpt2, tokenizer: ./tokenizer, max_seq_len: 512, hidden_dim: 512, num_layers: 6, num_heads: 4}
optimizer: {learning_rate: 0.001}
trainer:
  tracker: {type: noop}
  train_batch_size: 32
  num_train_steps: 2000
  checkpointer: {save_interval: 5m}
