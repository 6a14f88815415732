"""The simple models that the classifier's ensemble combines."""
