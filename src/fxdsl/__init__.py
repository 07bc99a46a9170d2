"""An MLIR-style compiler from PyTorch to Arm TOSA, Ethos-U and Qualcomm QNN."""
