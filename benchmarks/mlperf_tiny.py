"""MLPerf Tiny's four trained int8 networks on an Ethos-U55-128: fxdsl beside LiteRT and Vela.

    python -m benchmarks.mlperf_tiny FOLDER

FOLDER holds the `.tflite` files of MLCommons' reference models (github.com/mlcommons/tiny,
Apache-2.0). Each is rebuilt as a PyTorch module, with the file's own integers or in float.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # defines the quantize ops
import torch.nn.functional as F
from ethosu.vela.tflite.AddOptions import AddOptions
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator as Op
from ethosu.vela.tflite.Conv2DOptions import Conv2DOptions
from ethosu.vela.tflite.DepthwiseConv2DOptions import DepthwiseConv2DOptions
from ethosu.vela.tflite.FullyConnectedOptions import FullyConnectedOptions
from ethosu.vela.tflite.Model import Model
from torch import Tensor

import fxdsl
from fxdsl.driver.registry import find_target
from fxdsl.targets.tosa.ethos_u.vela import run_vela

TARGET = "ethos-u55-128"
NETWORKS = {
    "Keyword spotting": "kws_ref_model.tflite",
    "ResNet-8": "pretrainedResnet_quant.tflite",
    "Visual wake words": "vww_96_int8.tflite",
    "Anomaly detection": "ad01_int8.tflite",
}
_MACS_PER_CYCLE, _FLASH_BYTES_PER_CYCLE = 128, 1
_OPTIONS = {
    Op.ADD: AddOptions,
    Op.CONV_2D: Conv2DOptions,
    Op.DEPTHWISE_CONV_2D: DepthwiseConv2DOptions,
    Op.FULLY_CONNECTED: FullyConnectedOptions,
}
_WEIGHT_ORDERS = {
    Op.CONV_2D: (0, 3, 1, 2),
    Op.DEPTHWISE_CONV_2D: (3, 0, 1, 2),
    Op.FULLY_CONNECTED: (0, 1),
}
_QUANTIZED = torch.ops.quantized_decomposed


class _Layer(NamedTuple):
    code: int
    inputs: list[int]
    output: int
    stride: tuple[int, int]
    has_relu: bool


def _layer(model: Any, operator: Any) -> _Layer:
    entry = model.OperatorCodes(operator.OpcodeIndex())
    code, stride, has_relu = max(entry.BuiltinCode(), entry.DeprecatedBuiltinCode()), (1, 1), False
    if code in _OPTIONS:
        options = _OPTIONS[code]()
        options.Init(operator.BuiltinOptions().Bytes, operator.BuiltinOptions().Pos)
        has_relu = options.FusedActivationFunction() == 1
        stride = (options.StrideH(), options.StrideW()) if hasattr(options, "StrideH") else stride
    return _Layer(code, operator.InputsAsNumpy().tolist(), operator.Outputs(0), stride, has_relu)


class Twin(torch.nn.Module):
    """A `.tflite` network on channels-last inputs. If `rounded`, it quantizes as the file does."""

    def __init__(self, path: Path, rounded: bool) -> None:
        super().__init__()
        model = Model.GetRootAs(path.read_bytes())
        graph, self.rounded = model.Subgraphs(0), rounded
        tensors = [graph.Tensors(i) for i in range(graph.TensorsLength())]
        self.scales = {
            index: (float(q.Scale(0)), int(q.ZeroPoint(0)))
            for index, tensor in enumerate(tensors)
            if (q := tensor.Quantization()) and q.ScaleLength()
        }
        self.first = graph.Inputs(0)
        self.shape = tensors[self.first].ShapeAsNumpy().tolist()
        self.layers = [_layer(model, graph.Operators(i)) for i in range(graph.OperatorsLength())]
        for index, layer in enumerate(self.layers):
            if layer.code in _WEIGHT_ORDERS:
                self._load(model, index, *(tensors[i] for i in layer.inputs[1:]))

    def _load(self, model: Any, index: int, weight: Any, bias: Any) -> None:
        stored = torch.tensor(model.Buffers(weight.Buffer()).DataAsNumpy().view(np.int8))
        order = _WEIGHT_ORDERS[self.layers[index].code]
        stored = stored.view(*weight.ShapeAsNumpy()).permute(order).contiguous()
        scale = torch.tensor(weight.Quantization().ScaleAsNumpy()).expand(len(stored)).clone()
        real = stored * scale.view(-1, *[1] * (stored.ndim - 1))
        offsets = model.Buffers(bias.Buffer()).DataAsNumpy().view(np.int32)
        offsets = torch.tensor(offsets * bias.Quantization().ScaleAsNumpy()).float()
        self.register_buffer(f"weight{index}", stored if self.rounded else real)
        self.register_buffer(f"scale{index}", scale)
        self.register_buffer(f"bias{index}", offsets)

    def _round(self, x: Tensor, tensor: int) -> Tensor:
        if not self.rounded:
            return x
        how = *self.scales[tensor], -128, 127, torch.int8
        return _QUANTIZED.dequantize_per_tensor(_QUANTIZED.quantize_per_tensor(x, *how), *how)

    def _product(self, index: int, x: Tensor) -> Tensor:
        layer = self.layers[index]
        weight, scale, bias = (getattr(self, f"{n}{index}") for n in ("weight", "scale", "bias"))
        if self.rounded:
            weight = _QUANTIZED.dequantize_per_channel(
                weight, scale, None, 0, -127, 127, torch.int8
            )
        if layer.code == Op.FULLY_CONNECTED:
            return F.linear(x, weight, bias)
        # TensorFlow's SAME padding puts an odd pixel at the end.
        axes = zip(x.shape[2:], layer.stride, weight.shape[2:])
        pads = [max((-(-size // step) - 1) * step + taps - size, 0) for size, step, taps in axes]
        if any(pad % 2 for pad in pads):
            ends = [n for pad in pads[::-1] for n in (pad // 2, pad - pad // 2)]
            x, pads = self._round(F.pad(x, ends), layer.inputs[0]), [0, 0]
        groups = x.shape[1] // weight.shape[1]
        return F.conv2d(x, weight, bias, layer.stride, [pad // 2 for pad in pads], 1, groups)

    def forward(self, x: Tensor) -> Tensor:
        x = self._round(x, self.first)
        values = {self.first: self._round(x.permute(0, 3, 1, 2), self.first) if x.ndim == 4 else x}
        for index, layer in enumerate(self.layers):
            x = values[layer.inputs[0]]
            match layer.code:
                case Op.ADD:
                    x = x + values[layer.inputs[1]]
                case Op.AVERAGE_POOL_2D:
                    x = F.avg_pool2d(x, x.shape[2:])
                case Op.RESHAPE:
                    x = x.flatten(1)
                case Op.SOFTMAX:
                    x = x.softmax(-1)
                case _:
                    x = self._product(index, x)
            x = values[layer.output] = self._round(x.relu() if layer.has_relu else x, layer.output)
        return x

    def sample(self) -> Tensor:
        """Smooth noise within the input's range."""
        scale, zero_point = self.scales[self.first]
        noise = (torch.randn(self.shape).cumsum(1) * 8).clamp(-128, 127).round()
        return (noise - zero_point) * scale


def litert(path: Path, **options: Any) -> dict[str, int]:
    """Vela on the file itself. The floor is its MACs, or its weight traffic if that is more."""
    system = find_target(TARGET).with_options(options).system
    compiled = run_vela(path.read_bytes(), system, "TFLITE")
    macs = sum(layer.macs for layer in compiled.layers)
    floor = max(macs // _MACS_PER_CYCLE, len(compiled.weights) // _FLASH_BYTES_PER_CYCLE)
    sram = compiled.scratch_bytes
    return {"cycles": compiled.cycles, "sram_bytes": sram, "macs": macs, "floor": floor}


def compile_twin(path: Path, rounded: bool, **options: Any) -> Any:
    torch.manual_seed(0)
    twin = Twin(path, rounded).eval()
    data = [(twin.sample(),) for _ in range(16)]
    how = {} if rounded else {"quantize": "int8", "calibration": data}
    return fxdsl.compile(twin, data[0], target=TARGET, options=options, **how)


def measure(folder: Path, **options: Any) -> dict[str, dict[str, dict[str, int]]]:
    """Vela's estimates, by network and contender. All contenders get the target's `options`."""
    results = {}
    for name, file in NETWORKS.items():
        results[name] = {"LiteRT": litert(folder / file, **options)}
        for contender, rounded in (("same integers", True), ("calibrated", False)):
            costs = compile_twin(folder / file, rounded, **options).report()["vela"]
            results[name][contender] = {key: costs[key] for key in ("cycles", "sram_bytes", "macs")}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--optimise", choices=["performance", "size"], default="performance")
    arguments = parser.parse_args()
    if missing := [file for file in NETWORKS.values() if not (arguments.folder / file).is_file()]:
        parser.error(f"{arguments.folder} lacks {', '.join(missing)}")
    for name, rows in measure(arguments.folder, optimise=arguments.optimise).items():
        print(f"{name} (floor {rows['LiteRT']['floor']:,} cycles)")
        for contender, row in rows.items():
            ratio = row["cycles"] / rows["LiteRT"]["cycles"]
            print(f"  {contender:14}{row['cycles']:9,} cycles {ratio:5.2f}{row['sram_bytes']:9,} B")


if __name__ == "__main__":
    main()
