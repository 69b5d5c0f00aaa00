"""Capture, storage and rendering. Nothing here imports a framework."""
