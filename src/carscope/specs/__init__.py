"""Reading a spec, and the model and files that it names.

``schema.read_spec`` checks the YAML. ``build.open_spec`` then builds the model (``models``) and
reads the examples (``reader``), and ``build.spec_concepts`` ties the concepts to them.

>>> from carscope.specs.schema import Spec
>>> Spec(model={"factory": "net.py:build"}, data={"table": "t.csv", "label": "y"}).data.label
['y']
"""
