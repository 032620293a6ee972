"""Making each kind of model look like a PyTorch classifier: tensors in, a row of scores out."""
