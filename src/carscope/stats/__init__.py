"""Statistics that respect groups: ``assign_folds``, ``share_interval`` and ``sampling_error``.

>>> import numpy as np
>>> from carscope.stats.folds import assign_folds
>>> assign_folds(np.array([0, 0, 0, 1, 1]), groups=np.array([7, 7, 8, 9, 5]), folds=2)
array([0, 0, 1, 0, 1])
"""
