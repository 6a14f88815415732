"""Link prediction on event streams: `LinkPredictor`."""
