"""Training the networks of the built-in cases."""
