"""Queries on a fitted link model: recommendations, embeddings and explanations."""
