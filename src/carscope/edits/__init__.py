"""Ready concepts that are made by editing the audited examples. Each returns a ``Concept``.

For images there are ``jpeg``, ``blur``, ``tint``, ``overlay``, ``border``, ``crop``, ``paste``,
``background`` and ``region``; for texts ``words``, ``one_of``, ``insert``, ``delete`` and
``phrase``; for series and audio ``noise``, ``gain`` and ``drift``; and for tables ``column``.

Examples
--------
>>> import carscope
>>> carscope.edits.words({"he": "she"}).add("He said that he would.")
'She said that she would.'
"""

from carscope.edits.images import blur, border, crop, jpeg, overlay, tint
from carscope.edits.photographs import background, paste, region
from carscope.edits.series import drift, gain, noise
from carscope.edits.tables import column
from carscope.edits.texts import delete, insert, one_of, phrase, words

__all__ = [
    "background",
    "blur",
    "border",
    "column",
    "crop",
    "delete",
    "drift",
    "gain",
    "insert",
    "jpeg",
    "noise",
    "one_of",
    "overlay",
    "paste",
    "phrase",
    "region",
    "tint",
    "words",
]
