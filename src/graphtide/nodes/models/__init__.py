"""Networks for node tasks, as plain torch modules."""
