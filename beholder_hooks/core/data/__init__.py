"""Frozen values, and pure functions of them."""
