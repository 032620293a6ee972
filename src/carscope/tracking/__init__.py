"""Recording runs in MLflow, and fetching runs and models from it.

``location.Tracking`` says where MLflow is. ``record.record`` logs a finished run once.
``download`` fetches a ``runs:/`` or ``models:/`` URI, and ``registry`` resolves aliases, tags
model versions and registers repaired models. MLflow is the record, and never the cache.

>>> from pathlib import Path
>>> from carscope.tracking.location import Tracking
>>> Tracking("sqlite:////srv/mlflow.db", Path("/srv")).database.name
'mlflow.db'
"""
