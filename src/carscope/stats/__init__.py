"""Cross-validation folds, standard errors and intervals that respect groups."""
