"""`NodeRegressor`: forecasting the readings of nodes."""
