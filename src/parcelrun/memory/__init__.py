"""What a memory is, and the built-in ones."""
