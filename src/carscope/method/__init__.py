"""Concept Activation Regions as a library: probes, tests, scores and attribution."""
