"""Fitting a link model: the loss, the step loop, epochs, head fine-tuning and the refit."""
