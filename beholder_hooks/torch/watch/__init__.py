"""What a torch step shows besides its tensors: the trace's figures, and the signs of a mistake in the script."""
