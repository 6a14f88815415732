"""Readers that convert tables of readings and edges to `Snapshots`."""
