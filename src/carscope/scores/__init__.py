"""Ready scores for models that label tokens, detect objects or segment images.

Pass ``tokens``, ``detections`` or ``pixels`` to ``audit`` as ``score``. Classes go by the names in
a Hugging Face model's configuration, or else by number.

Examples
--------
>>> import carscope
>>> carscope.scores.detections("bird", "cat").classes
['bird', 'cat']
"""

from carscope.scores.ready import detections, pixels, tokens

__all__ = ["detections", "pixels", "tokens"]
