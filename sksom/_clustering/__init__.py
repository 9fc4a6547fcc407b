"""Graphs and trees of units, for the estimators that group them."""
