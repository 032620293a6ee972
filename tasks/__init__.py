"""The steps of the flows. Each returns files, and is cached by its arguments and its code.

A task is called with a run and a name for the step, and returns a reference to its files.

Examples
--------
>>> from carscope.config.memory import Budget
>>> from carscope.storage.memory import MemoryStore
>>> from carscope.tasks.intake import store_files
>>> from carscope.tasks.runtime.caching import Run
>>> run = Run(MemoryStore(1e6), "cpu", Budget(1))
>>> kept = store_files(run, "keep", {"notes.json": ["A note."]})
>>> [task["status"] for task in run.tasks], run.store.read(kept, "notes.json")
(['computed'], ['A note.'])
"""
