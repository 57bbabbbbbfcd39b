"""The launches on which the profiler is checked against an H100. See docs/profiling.md."""
