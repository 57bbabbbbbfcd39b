"""Plumbing that knows nothing of GPUs: paths, safe writes, child processes and plurals."""
