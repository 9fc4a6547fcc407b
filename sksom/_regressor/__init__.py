"""SOMRegressor, and its local linear models."""
