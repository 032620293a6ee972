"""Finding what a model leans on, with no concept given.

``search.search`` is a whole scan of a ``subject.Scanned``, which splits the examples in two. On one
half, ``sources``, ``metadata`` and ``clusters`` propose each ``candidates.Candidate``, and
``choosing`` narrows them down. ``testing`` tests those on the other half. A finding's edit is
stored as a ``recipes.EditRecipe``, and ``stored.StoredScan`` reads a finished scan back.

>>> from carscope.scanning.recipes import EditRecipe
>>> written = EditRecipe("case", {"to": "upper"}).written()
>>> EditRecipe.read(written).concept().add("quiet")
'QUIET'
"""
