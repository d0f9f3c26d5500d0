"""Between Python's types and what a model reads and writes: schemas, arguments and results."""
