"""Small helpers that belong to no subject."""
