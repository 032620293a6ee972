"""Concepts: two or more values, and a way to get examples with each.

A user gives a ``Concept``. ``defining.define`` ties it to the audited examples as a ``Definition``
of one of three kinds: ``ByEdit``, ``ByPairs`` or ``ByObservation``. ``sampling`` then draws the
``sets`` that probes are fitted on, and the ``sides`` that verdicts compare.

Examples
--------
>>> from carscope.concepts.concept import Concept
>>> from carscope.concepts.defining import define
>>> from carscope.examples.base import Recipient
>>> from carscope.examples.kinds import as_examples
>>> texts = as_examples(["Fine.", "Dull."], Recipient())
>>> shouted = define("shouted", Concept(add=str.upper), texts, read=None)
>>> [side.source.read(0) for side in shouted.sides]
['Fine.', 'FINE.']
"""
