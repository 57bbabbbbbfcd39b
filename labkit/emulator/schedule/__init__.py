"""Who runs next, when an operation completes, and how a launch stops, goes on or is run again."""
