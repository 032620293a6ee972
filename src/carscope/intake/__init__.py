"""Checking a model, its examples and its concepts against each other, before any long work.

``audit.Intake`` reads the examples, settles by trial passes how to run and read the model
(``settling``), and matches the ``labels`` to its outputs. Its outcome is a ``CheckedAudit``.

Examples
--------
>>> from carscope.intake.labels import infer_kind
>>> infer_kind([0.5, 2.5, 7.0], outputs=1, squash=None).name
'regression'
"""
