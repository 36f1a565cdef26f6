"""TFRecord shards of `tf.train.Example`: writing them, verifying them and reading them as batches."""
