"""From PyTorch's exported FX graphs to the `nn` dialect."""
