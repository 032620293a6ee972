"""The categories that a scikit-learn model's encoders know. They ignore others in silence."""

from typing import Any

import pandas as pd

from carscope.util.wording import listed


def fitted_categories(model: Any) -> dict[str, list[Any]]:
    """By column, for the encoders that get the table's columns as they are."""
    if hasattr(model, "categories_") and hasattr(model, "feature_names_in_"):
        return dict(zip(model.feature_names_in_, map(list, model.categories_), strict=True))
    if hasattr(model, "transformers_"):
        return {
            k: v for _, step, _ in model.transformers_ for k, v in fitted_categories(step).items()
        }
    if steps := getattr(model, "steps", None):
        first = steps[0][1]
        imputed = steps[1:] and type(first).__name__ == "SimpleImputer"
        following: Any = steps[1][1] if imputed else None
        if hasattr(following, "categories_") and hasattr(first, "feature_names_in_"):
            known = map(list, following.categories_)
            return dict(zip(first.get_feature_names_out(), known, strict=False))
        return fitted_categories(first)
    return fitted_categories(model.best_estimator_) if hasattr(model, "best_estimator_") else {}


def unknown_categories(model: Any, table: pd.DataFrame) -> list[str]:
    notes = []
    for name, known in fitted_categories(model).items():
        cells = table[name].dropna() if name in table else pd.Series()
        if len(odd := cells[~cells.isin(known)]) > len(cells) / 20:
            notes.append(
                f"The model was not fitted on {len(odd) / len(cells):.0%} of the values in column "
                f"{name!r}, such as {odd.iloc[0]!r}. It knows {listed(map(repr, known), 4)}."
            )
    return notes
