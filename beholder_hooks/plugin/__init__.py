"""The TensorBoard tab. Nothing here imports a framework."""
