"""Reads TensorBoard event files, with no framework. It imports nothing from the rest but `core.folder`."""
