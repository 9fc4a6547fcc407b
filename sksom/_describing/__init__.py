"""Columns and images summed up by unit, for descriptions, plots and the explorer."""
