"""The stand-in for the TPU and Compute Engine APIs."""
