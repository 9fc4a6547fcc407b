"""SOMClassifier, and how its units vote."""
