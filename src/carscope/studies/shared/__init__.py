"""Code that studies have in common, and their helpers."""
