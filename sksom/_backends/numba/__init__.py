"""The compiled CPU back end."""
