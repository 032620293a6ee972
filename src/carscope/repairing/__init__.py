"""Removing a model's dependence on concepts, and checking that it is gone.

``intake.check_for_repair`` reads the inputs, and ``preparing.prepared`` completes a
``plan.Planned``, whose ``design.RepairDesign`` holds the examples, weights and folds. ``fitting``
cross-fits the remedies of ``head``, ``finetuning`` or ``estimator``, and picks one. ``proof.Proof``
judges it. All fits use a ``mixture.Mixture``, in which no concept tells anything of the class:

>>> import numpy as np
>>> from carscope.repairing.mixture import Mixture
>>> rows, classes, has_concept = np.arange(6), np.repeat([0, 1], 3), np.c_[[0, 0, 1, 0, 1, 1]]
>>> Mixture(rows, rows, classes, has_concept, class_shares=np.ones(2)).weights.round(3).tolist()
[0.125, 0.125, 0.25, 0.25, 0.125, 0.125]
"""
