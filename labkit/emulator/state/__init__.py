"""What a launch consists of: threads, registers, memories and barriers. It knows no instruction."""
