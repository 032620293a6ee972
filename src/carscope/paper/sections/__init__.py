"""The report's sections for the studies that only the paper runs.

Each file has its study's name and a function ``section(subject)``, as in ``report.sections``.

>>> from carscope.util.discovery import all_sections
>>> all_sections()["senn"]
'carscope.paper.sections.senn'
"""
