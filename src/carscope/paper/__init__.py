"""The paper's experiments: its data sets and networks, their training, and its own studies.

A ``Request`` names a ``Case``, which reads raw files into the ``CaseData`` that ``train`` takes.

>>> from carscope.paper.case import find_case
>>> find_case("digits").title
'8 x 8 handwritten digits'
"""
