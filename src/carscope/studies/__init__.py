"""Experiments, one a file, each written once for any audit.

A study is a function ``run`` that returns ``Findings``. Its arguments are named after the
methods of ``StudyArguments`` in tasks/study.py, or after a parameter or group of parameters,
such as ``seed`` or ``significance``. Its cache key covers those arguments and nothing else.

Where a study needs one probe a concept, it uses repeat 0, which the output folder saves.

>>> from carscope.util.discovery import all_studies
>>> all_studies()["set-size"]
'carscope.studies.set_size'
"""
