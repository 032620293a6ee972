"""Reading tables, text, images and audio, however they were saved.

``table_files.read_table`` gives a ``DataTable``. The others are ``decoding.as_text``,
``images.read_image`` and ``audio.AudioReader``. None of them knows of specs or models.

>>> import pandas as pd
>>> from carscope.readers.tables import DataTable
>>> DataTable(pd.DataFrame({"Dose": ["1,5", "2,25"]}), "doses.csv").numbers("dose").tolist()
[1.5, 2.25]
"""
