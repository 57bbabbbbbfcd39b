"""A launch that is stopped, moved either way, and looked into."""
