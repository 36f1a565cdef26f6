"""Keras layers that ELECTRA and the Transformer share."""
