"""Programs that write the recordings, the test data and the generated docs."""
