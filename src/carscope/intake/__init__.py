"""Checking a user's model, examples and concepts against each other."""
