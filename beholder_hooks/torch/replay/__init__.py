"""Runs a bad step again, operation by operation, to find where its NaN or infinity began."""
