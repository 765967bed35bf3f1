"""What surrounds the parser for text from other schedulers: a zone prefix, and advice on what it refuses."""
