"""Experiments, one a file, each written once for any audit.

A study is a function ``run`` that returns ``Findings``. It asks for what it needs by naming its
arguments, and its cache key covers those and nothing else:

- ``model`` (a ``Network``), ``pool``, ``sets``;
- ``truth``: for each row of the pool and each concept, 1, 0 or NaN;
- ``activations``, or only the concept sets' as ``fit_activations``; ``probes``;
- ``densities``: each concept's CAR at the deepest layer, with its width tuned;
- ``recipe``: how a case's model was trained, or None for a user's;
- ``budget``, to check before holding a whole layer; or ``room``, its share in bytes, which is
  outside the key and so must not change the results;
- any top-level parameter or group of them, such as ``seed``, ``layers`` or ``significance``.

Where a study needs one probe a concept, it uses repeat 0, which the output folder saves.
"""
