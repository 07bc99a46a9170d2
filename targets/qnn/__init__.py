"""Qualcomm's Hexagon NPU (HTP), through QNN and ExecuTorch's runtime."""
