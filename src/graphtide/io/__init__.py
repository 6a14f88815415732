"""Files and data frames as typed Arrow columns. Independent of graphs, and imports no torch."""
