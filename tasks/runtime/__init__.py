"""Caching tasks, and running them in this process, under Prefect or on workers.

``caching.cached_task`` turns a function that returns files into a task, which is called with a
``Run`` and a name. A ``Run`` computes it here, a ``PrefectRun`` also shows it in Prefect, and a
``RemoteRun`` sends it to a worker. The function gets a ``Job``, which holds the store and device.

>>> from carscope.storage.store import Ref
>>> from carscope.tasks.runtime.caching import refs_in
>>> [ref.files for ref in refs_in({"seed": 0, "sets": [Ref({"sets.parquet": "9f86"})]})]
[{'sets.parquet': '9f86'}]
"""
