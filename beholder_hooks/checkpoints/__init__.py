"""Finds, reads and diagnoses saved checkpoints, with no trainer. A checkpoint may come from a stranger."""
