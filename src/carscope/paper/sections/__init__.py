"""The report's sections for those studies."""
