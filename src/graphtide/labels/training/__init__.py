"""Building examples, fitting the ensemble, and evaluating it."""
