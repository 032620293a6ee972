"""Running audits, scans and repairs on a team's Prefect server and workers.

``deployments.register`` makes a deployment of a case or a spec. ``upload`` chooses its files, and
``snapshot`` puts them in the shared store. ``worker.serve`` takes whole runs and their steps from
a work pool, and ``recovery`` gives a dead worker's runs to another. A step travels as JSON, which
``serialisation`` writes and reads.

>>> from carscope.team.serialisation import packed, unpacked
>>> unpacked(packed({"layers": ("conv1", "conv2")}), revive=lambda kind: None)
{'layers': ('conv1', 'conv2')}
"""
