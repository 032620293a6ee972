"""The order of the steps of an audit, a scan and a repair.

``run_audit``, ``run_scan`` and ``run_repair`` are plain functions of a run and a plan, which call
cached tasks. A plan comes from a case, a spec or Python. ``local`` and ``deployed`` carry one out
as a Prefect flow.

Examples
--------
>>> from carscope.flows.audit import failure_notes
>>> failure_notes({"usage": "It ran out of memory."})
['The usage study failed. It ran out of memory.']
"""
