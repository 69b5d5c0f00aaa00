"""The adapter for JAX's arrays and pytrees, and for Flax NNX. Its entry point is `beholder_hooks.Beholder`."""
