"""Metrics, baselines and the evaluation of a link model."""
