"""PT2E graphs from ExecuTorch's own quantizers."""

import tempfile
from pathlib import Path

import torch
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

_SDK = tempfile.TemporaryDirectory()


def arm(bits=8, **options):
    from executorch.backends.arm import quantizer as q
    from executorch.backends.arm.quantizer.arm_quantizer import (
        get_symmetric_a16w8_quantization_config,
    )
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

    config = (
        q.get_symmetric_quantization_config
        if bits == 8
        else get_symmetric_a16w8_quantization_config
    )
    return q.TOSAQuantizer(TosaCompileSpec("TOSA-1.0+INT+int16")).set_global(config(**options))


def xnnpack(**options):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as q

    return q.XNNPACKQuantizer().set_global(q.get_symmetric_quantization_config(**options))


def qualcomm(scheme="use_8a8w", **options):
    from benchmarks.peer import use_wheel_sdk

    use_wheel_sdk(Path(_SDK.name), load=False)
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype

    quantizer = QnnQuantizer()
    quantizer.set_default_quant_config(QuantDtype[scheme], **options)
    return quantizer


def quantized(model, inputs, quantizer, qat=False):
    """The exported q/dq program of a model, calibrated on `inputs`."""
    graph = torch.export.export(model, inputs).module(check_guards=False)
    observed = (prepare_qat_pt2e if qat else prepare_pt2e)(graph, quantizer)
    observed(*inputs)
    converted = convert_pt2e(observed)
    return torch.export.export(move_exported_model_to_eval(converted) if qat else converted, inputs)
