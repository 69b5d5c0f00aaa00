"""Reads TensorBoard event files, with no framework."""
