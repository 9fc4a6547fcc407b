"""The back end in whole-array operations, for NumPy and torch."""
