"""The map as a mixture: the units' statistics, their covariances, and scoring."""
