"""Classifiers that find a concept in a layer: ``CAR``, ``CAV`` and ``MeanDifference``.

``fit_layer`` fits them to every concept set, and ``permutation_test`` sets one against chance.

>>> from carscope.probes.car import CAR
>>> CAR().fit([[0], [1], [4], [5]], [0, 0, 1, 1]).predict([[0.5], [4.5]])
array([0, 1])
"""
