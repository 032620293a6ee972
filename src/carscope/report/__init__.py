"""The report: studies return tables, and this package words and draws them.

``page.render`` makes the HTML file from a ``parts.ReportedRun``. It opens with ``first_screen``,
and has a section for each study. ``outcomes`` and ``summary`` word the same run for a terminal.

>>> from carscope.report.notation import interval
>>> interval(0.31, 0.24, 0.38).split()
['0.31', '(0.24', 'to', '0.38)']
"""
