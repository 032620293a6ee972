"""Finished runs: ``Result`` for an audit, ``ScanResult`` and ``RepairResult``.

``loading.load`` opens one from its output folder or from MLflow, and ``overview`` joins the tables
of its studies into those that sum it up.

>>> from carscope.results import overview
>>> [*overview.verdicts(tables={}).columns[:3]]
['concept', 'verdict', 'reason']
"""
