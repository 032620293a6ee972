"""The report's sections: one file a study, with its name and a function ``section(subject)``.

That takes a ``ReportedRun`` and returns a ``Section``. A study with no file has its tables listed.

>>> from carscope.util.discovery import all_sections
>>> all_sections()["set-size"]
'carscope.report.sections.set_size'
"""
