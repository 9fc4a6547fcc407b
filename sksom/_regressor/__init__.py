"""SOMRegressor, and its global model."""
