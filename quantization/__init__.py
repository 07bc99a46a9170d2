"""Quantization: fusing a PT2E graph's scales into types, and quantizing float IR directly."""
