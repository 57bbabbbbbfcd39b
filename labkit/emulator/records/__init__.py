"""What a run keeps besides its findings. Like the checks, these only listen."""
