"""Training on several machines at once, under torchrun."""
