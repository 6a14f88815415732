"""Pair features: statistics of a (source, destination) pair at a time. `pair_features.py` lists them."""
