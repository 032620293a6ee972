"""Examples, concept sets and the readers of users' files."""
