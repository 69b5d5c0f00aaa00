"""The What-If tab. Nothing else in the package imports it."""
