"""From PyTorch FX graphs to the `nn` dialect."""
