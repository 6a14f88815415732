"""`NodeClassifier`: semi-supervised node classification."""
