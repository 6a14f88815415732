"""Node forecasting and node classification on snapshots, with IDGNN."""
