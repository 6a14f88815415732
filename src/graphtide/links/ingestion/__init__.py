"""From the tables that a fitted model observes to validated, deduplicated batches for its event store."""
