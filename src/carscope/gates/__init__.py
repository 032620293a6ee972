"""Judging a run against its spec's gates, and comparing two runs.

``validation`` checks the gates before any work. ``judging.judge`` then applies an audit's, and
``findings.reviewed`` a scan's. ``comparison.compare`` lists what differs between two runs.

>>> from carscope.gates.judging import Gate, judge
>>> gate = Gate(["ruler"], must_be="not_used")
>>> judge([gate], tables={}).tables["gates"][["outcome", "breached"]].values.tolist()
[['cannot_tell', True]]
"""
