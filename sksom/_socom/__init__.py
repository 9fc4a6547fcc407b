"""SOCOMClusterer: its parameters and its networks."""
