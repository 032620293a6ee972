"""Removing a model's dependence on concepts, and checking that it is gone."""
