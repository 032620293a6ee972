"""Faster ways to get scikit-learn's results, mostly by reusing one Gram matrix."""
