"""What studies have in common: ``Findings``, ``class_cells``, ``scoring_splits`` and ``display``.

>>> from carscope.studies.shared.findings import not_run
>>> not_run("overlap", "it needs two concepts").notes
['The overlap study did not run, as it needs two concepts.']
"""
