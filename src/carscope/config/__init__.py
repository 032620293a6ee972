"""The settings of a run.

``params`` has every parameter and its default, ``studies`` the choice of studies, and ``memory``
the budget. ``environment`` finds the working folder, and turns telemetry off.

>>> from carscope.config.params import resolve_audit
>>> resolve_audit({"profile": "paper", "car.C": "2"}).car.C
2.0
"""
