"""Faster ways to scikit-learn's results: one ``Gram`` for all fits, and ``StoredRows`` on disk.

>>> from carscope.probes.fast.gram import Gram
>>> Gram([[0, 0], [3, 4]]).products.squared_distances.tolist()
[[0.0, 25.0], [25.0, 0.0]]
"""
