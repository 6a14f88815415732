"""Containers for events and snapshots. They import no reader, and nothing here imports torch."""
