"""Arrays in, Results out. Nothing here reads a file, a model or a store."""
