"""The private servers that run while a command needs them."""
