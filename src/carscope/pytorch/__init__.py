"""Calling a user's PyTorch module, on its own device and precision, and leaving it as it was.

``batch.Batch`` holds the arguments of one call, and ``modules.borrowed`` puts a module in
evaluation mode for the length of a block.

Examples
--------
>>> import torch
>>> from carscope.pytorch.batch import as_batch
>>> from carscope.pytorch.modules import borrowed
>>> with borrowed(model := torch.nn.Dropout()) as module:
...     as_batch(torch.ones(1, 2), size=1).run(module)
tensor([[1., 1.]])
>>> model.training
True
"""
