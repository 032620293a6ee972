"""Ready concepts that are made by editing the audited examples. Each returns a ``Concept``.

For images there are ``jpeg``, ``blur``, ``tint``, ``overlay`` and ``border``; for texts ``words``,
``one_of``, ``insert``, ``delete`` and ``phrase``; for series and audio ``noise``, ``gain`` and
``drift``; and for tables ``column``.

Examples
--------
>>> import carscope
>>> carscope.edits.words({"he": "she"}).add("He said that he would.")
'She said that she would.'
"""

from carscope.edits.images import blur, border, jpeg, overlay, tint
from carscope.edits.series import drift, gain, noise
from carscope.edits.tables import column
from carscope.edits.texts import delete, insert, one_of, phrase, words

__all__ = [
    "blur",
    "border",
    "column",
    "delete",
    "drift",
    "gain",
    "insert",
    "jpeg",
    "noise",
    "one_of",
    "overlay",
    "phrase",
    "tint",
    "words",
]
