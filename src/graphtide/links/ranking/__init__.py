"""Ranking destinations for the next period: candidates, their features, and the network that scores them."""
