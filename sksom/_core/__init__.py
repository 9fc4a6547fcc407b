"""The mathematics of a map, in NumPy. Nothing here reads a whole data set."""
