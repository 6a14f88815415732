"""Data sets, evaluation and measurement code that the benchmark scripts share."""
