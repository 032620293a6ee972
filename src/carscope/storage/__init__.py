"""What carscope keeps on disk: the store of task outputs, and output folders.

A ``Store`` keeps each file under its SHA-256, and a ``Ref`` names the files of one task.
``DiskStore`` remembers them between runs, and shares them through a ``Mirror``. ``MemoryStore``
lasts for one call. ``keys.key_of`` makes a task's key from its arguments and its code.
``output_folder`` writes what a user keeps. No format here is a pickle.

>>> from carscope.storage.keys import key_of
>>> from carscope.storage.memory import MemoryStore
>>> store = MemoryStore(room=1e6)
>>> ref = store.put(key_of("count", {"seed": 0}), {"count.json": 3})
>>> store.read(ref, "count.json")
3
"""
