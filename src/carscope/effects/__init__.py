"""Measuring how a concept moves a model's output, and judging whether that counts.

``pairs``, ``observed`` and ``spread`` each return an ``Effect``, with an ``Estimate`` for every
class. ``judging.judge`` turns effects into verdicts, for audits, scans and repairs alike.
``layers``, ``patching`` and ``controls`` explain a verdict, and never overrule it.

Examples
--------
>>> import numpy as np
>>> from carscope.effects.estimates import Estimate
>>> changes = np.array([[0.1], [0.2], [0.3], [0.2]])
>>> estimate = Estimate.of_mean(changes, groups=np.arange(4), level=0.05)
>>> np.round([estimate.low, estimate.effect, estimate.high], 2).ravel().tolist()
[0.07, 0.2, 0.33]
"""
