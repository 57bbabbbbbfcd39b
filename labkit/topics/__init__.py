"""What one notebook needs beyond the core, a package for each."""
