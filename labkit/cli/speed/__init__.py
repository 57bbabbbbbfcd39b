"""`labkit bench`."""
