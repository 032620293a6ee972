"""Built-in audits. Each folder defines a ``CASE`` in its ``__init__``, without slow imports.

>>> from carscope.util.discovery import all_cases
>>> all_cases()["ecg"]
'carscope.paper.cases.ecg'
"""
