"""The ensemble of a multilayer perceptron and gradient-boosted trees."""
