"""Answering concurrent `/recommend` requests in batches."""
