"""Readers that convert table columns to `Events`, `Queries` and node tables."""
