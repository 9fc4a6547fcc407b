"""SOMImputer, and the linear fill that it mixes in."""
