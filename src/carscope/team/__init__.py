"""Deployments, workers and automations on a team's Prefect server."""
