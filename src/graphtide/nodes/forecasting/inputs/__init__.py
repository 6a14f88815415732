"""A forecaster's inputs: scaled windows, periods, lags and node statistics."""
