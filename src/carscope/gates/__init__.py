"""Judging a run against its spec's gates, and comparing two runs."""
