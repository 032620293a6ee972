"""Reading and changing what a PyTorch model's layers give.

``tap.tapped`` hooks named layers for the length of a block. ``trial_passes`` lists and chooses
layers, ``axes`` and ``pooling`` reduce their positions, and ``dataflow`` finds paths round them.

Examples
--------
>>> import torch
>>> from carscope.examples.selection import Selection
>>> from carscope.models.layers.tap import tapped
>>> from carscope.models.pytorch import TorchModel
>>> model = TorchModel(torch.nn.Sequential(torch.nn.ReLU()))
>>> inputs = Selection.of(model.examples(torch.tensor([[-1.0, 2.0]])))
>>> with tapped(model, ["0"], inputs) as tap:
...     tap(inputs.batch([0]))[1]
{'0': tensor([[0., 2.]])}
"""
