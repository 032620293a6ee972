"""Prefect tasks. Each reads its inputs from the store, calls the library and returns files."""
