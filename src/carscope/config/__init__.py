"""Parameters, the memory budget and environment variables."""
