"""Predictions and explanations in the ids of the user."""
