"""The epoch loop, early stopping, the optimizer, checkpoints and distributed workers."""
