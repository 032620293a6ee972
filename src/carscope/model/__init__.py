"""Running any PyTorch model: its inputs, outputs, layers, pooling and device."""
