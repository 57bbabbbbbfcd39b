"""Unchanged Python programs: each library's `cuda` is served by the emulated devices."""
