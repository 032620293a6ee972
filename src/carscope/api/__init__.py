"""The Python entry points that need no server."""
