"""What runs inside the training process: threads, clocks and the time budget."""
