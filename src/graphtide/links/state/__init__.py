"""The weight-free state that events build: the neighbor store and the feature state, and queries on them."""
