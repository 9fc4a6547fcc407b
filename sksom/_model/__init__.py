"""The ReST model: its grid, metrics, activities, energy and schedule."""
