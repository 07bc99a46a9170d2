"""`make accuracy`: pretrained models after quantization, beside the peers."""
