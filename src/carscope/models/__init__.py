"""A user's model, and how to run and read it: one small class for each kind.

``base.Model`` says what every kind can do, and ``kinds.as_model`` finds the kind of what a user
gave. A ``TorchModel`` takes tensors and has layers. A ``Predictor`` takes raw examples instead.

Examples
--------
>>> from carscope.examples.selection import Selection
>>> from carscope.models.kinds import as_model
>>> from carscope.models.settings import ModelSettings
>>> model = as_model(lambda texts: [[0.5, len(text)] for text in texts], None, ModelSettings())
>>> activations, logits = model.run(Selection.of(model.examples(["Fine.", "No."])))
>>> logits.tolist()
[[0.5, 5.0], [0.5, 3.0]]
"""
