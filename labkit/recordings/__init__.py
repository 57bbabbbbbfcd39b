"""Files of measurements from a real GPU, and the recordings of what each card can do."""
