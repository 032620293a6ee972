"""Finding what a model leans on, with no concept given."""
