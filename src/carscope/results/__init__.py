"""Opening a finished run and reading its results."""
