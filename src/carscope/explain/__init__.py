"""Explaining a model by its probes: ``tcar``, ``tcav``, ``attribute`` and ``attack``.

>>> from carscope.explain.scores import share_by_label
>>> share_by_label([True, False, True], ["cat", "cat", "dog"]).to_dict()
{'cat': 0.5, 'dog': 1.0}
"""
