"""What a model puts out: finding its logits, and reading them as probabilities and decisions.

``head.Head`` gets logits from whatever a model returns. ``kinds`` has a class for each task, and
``activations.Activations`` holds stored logits and layers by row.

Examples
--------
>>> import numpy as np
>>> from carscope.outputs.kinds import MULTILABEL
>>> MULTILABEL.predictions(np.array([[2.0, -1.0, 0.5]])).tolist()
[[True, False, True]]
"""
