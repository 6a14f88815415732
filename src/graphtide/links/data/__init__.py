"""Events and nodes as integer-coded arrays, with their indexes, the split and negative sampling."""
