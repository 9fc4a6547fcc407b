"""Validation of what users pass in: tables, Dask collections and images."""
