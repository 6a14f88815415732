"""One `Table` implementation for each file format."""
