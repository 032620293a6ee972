"""Raw examples with their names, labels and groups: one small class for each kind.

``base.Examples`` says what every kind can do, and ``kinds.as_examples`` finds the kind of what a
user gave. ``Selection`` draws rows from several sets of examples. ``ExampleRegistry`` numbers an
audit's examples and finds the duplicates among them, and ``AuditDataset`` holds the outcome.

Examples
--------
>>> from carscope.examples.base import Recipient
>>> from carscope.examples.kinds import as_examples
>>> texts = as_examples(["Fine.", "Dull.", "Long."], Recipient())
>>> texts, texts.name(2), texts.select([0, 2])
(<Texts of 3 examples>, 'inputs[2]', ['Fine.', 'Long.'])
"""
