"""Caching tasks, and running them in this process, under Prefect or on workers."""
