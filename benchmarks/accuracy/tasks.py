"""The pretrained models, their data, and what it means for each to keep its task."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Inputs = tuple[Tensor, ...]
Scores = dict[str, float]
Scorer = Callable[[int, Inputs, Tensor, Tensor], Scores]
"""Takes the number of a test input, that input, and the float and the quantized output."""

CALIBRATION_SAMPLES = 32
_TOKENS = 64


class Task(NamedTuple):
    """A loaded model. `inputs` gives the nth input; the first `calibration` ones calibrate."""

    model: torch.nn.Module
    inputs: Callable[[int], Inputs]
    count: int
    score: Scorer
    calibration: int = CALIBRATION_SAMPLES
    most_inputs: int = 1000
    """For tasks in which one input holds many predictions."""


class Model(NamedTuple):
    family: str
    load: Callable[[str, Path], Task]
    schemes: tuple[str, ...] = ("int8",)


class _Wrapped(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, run: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.run = model.eval(), run

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.run(self.model, *inputs)


def _agreement(expected: Tensor, actual: Tensor) -> Scores:
    return {"agreement": float((expected.argmax(-1) == actual.argmax(-1)).float().mean())}


def _cosine(_: int, __: Inputs, expected: Tensor, actual: Tensor) -> Scores:
    return {"cosine": float(functional.cosine_similarity(expected, actual, -1).mean())}


def _photos(folder: Path) -> list[Path]:
    found = sorted(p for p in folder.iterdir() if re.fullmatch(r".*_\d+\.jpe?g", p.name.lower()))
    if len(found) <= CALIBRATION_SAMPLES:
        raise SystemExit(f"{folder} needs over {CALIBRATION_SAMPLES} photos named NAME_LABEL.jpg")
    return found


def _pixels(path: Path, side: int, mean: Sequence[float], std: Sequence[float]) -> Inputs:
    from PIL import Image, ImageOps

    image = np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (side, side)))
    return (torch.tensor((image / 255 - mean) / std).float().permute(2, 0, 1)[None].contiguous(),)


@cache
def import_torchvision() -> object:
    """timm needs only its Python. PyPI's build is for CUDA, and lacks two ops on a CPU torch."""
    library = torch.library.Library("torchvision", "FRAGMENT")
    if torch.version.cuda is None and "+cpu" not in version("torchvision"):
        for name in ("nms", "qnms"):
            library.define(f"{name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    import torchvision

    return torchvision, library  # the ops last as long as the library object


def _classifier(name: str, folder: Path) -> Task:
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    config, photos = model.pretrained_cfg, _photos(folder)
    load = partial(_pixels, side=config["input_size"][-1], mean=config["mean"], std=config["std"])

    def score(index: int, _: Inputs, expected: Tensor, actual: Tensor) -> Scores:
        label = int(photos[index].stem.rpartition("_")[2])
        right = (float(logits.argmax() == label) for logits in (expected, actual))
        return _agreement(expected, actual) | dict(zip(("float top-1", "top-1"), right))

    return Task(model, lambda index: load(photos[index]), len(photos), score)


def _image_embedder(name: str, folder: Path) -> Task:
    from transformers import AutoModel

    model = _Wrapped(AutoModel.from_pretrained(name), lambda m, x: m(x).last_hidden_state)
    photos, statistics = _photos(folder), ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return Task(
        model, lambda n: _pixels(photos[n], 224, *statistics), len(photos), _cosine, most_inputs=16
    )


@cache
def _sentences() -> list[str]:
    """Prose from the Python Language Reference, which comes with Python, in a fixed shuffle."""
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    found = sorted({*re.findall(r"(?<=\. )[A-Z][A-Za-z ,-]{50,130}\.", text)})
    return [found[index] for index in np.random.default_rng(0).permutation(len(found))]


def _language_model(name: str, _: Path) -> Task:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    loaded = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = _Wrapped(loaded, lambda m, ids: m(ids, use_cache=False).logits)
    encode = AutoTokenizer.from_pretrained(name).encode
    ids = torch.tensor([token for text in _sentences() for token in encode(f" {text}")])
    rows = ids[: len(ids) // _TOKENS * _TOKENS].view(-1, 1, _TOKENS)

    def score(_: int, inputs: Inputs, expected: Tensor, actual: Tensor) -> Scores:
        losses = (functional.cross_entropy(x[0, :-1], inputs[0][0, 1:]) for x in (expected, actual))
        return _agreement(expected, actual) | dict(zip(("float loss", "loss"), map(float, losses)))

    return Task(model, lambda index: (rows[index].clone(),), len(rows), score, most_inputs=16)


def _tokenized(name: str) -> Callable[[int], Inputs]:
    from transformers import AutoTokenizer

    options = {"padding": "max_length", "truncation": True, "max_length": 32}
    encode = partial(AutoTokenizer.from_pretrained(name), return_tensors="pt", **options)
    return lambda n: tuple(map(encode(_sentences()[n]).get, ("input_ids", "attention_mask")))


def _text_embedder(name: str, _: Path) -> Task:
    from transformers import AutoModel

    def score(index: int, inputs: Inputs, *outputs: Tensor) -> Scores:
        return _cosine(index, inputs, *((x * inputs[1][..., None]).sum(1) for x in outputs))

    model = _Wrapped(AutoModel.from_pretrained(name), lambda m, *x: m(*x).last_hidden_state)
    return Task(model, _tokenized(name), len(_sentences()), score)


def _text_classifier(name: str, _: Path) -> Task:
    from transformers import AutoModelForSequenceClassification as Classifier

    model = _Wrapped(Classifier.from_pretrained(name), lambda m, *x: m(*x).logits)
    return Task(model, _tokenized(name), len(_sentences()), lambda _, __, *x: _agreement(*x))


def _spoken(text: str) -> np.ndarray[Any, Any]:
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-s", "140", "-w", file.name, text], check=True)
        rate, samples = wavfile.read(file.name)
    return resample_poly(samples / 32768, 16_000, rate)


def _speech_encoder(name: str, _: Path) -> Task:
    """The encoder is quantized, on a 30 s window. The float decoder transcribes what it gives."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor
    from transformers.modeling_outputs import BaseModelOutput

    whole = WhisperForConditionalGeneration.from_pretrained(name).eval()
    processor = WhisperProcessor.from_pretrained(name)

    def inputs(index: int) -> Inputs:
        sound = _spoken(_sentences()[index])
        return (processor(sound, sampling_rate=16_000, return_tensors="pt").input_features,)

    def words(states: Any) -> list[str]:
        encoded = BaseModelOutput(last_hidden_state=states)
        tokens = whole.generate(encoder_outputs=encoded, language="en", max_new_tokens=48)
        return re.findall(r"\w+", processor.decode(tokens[0], skip_special_tokens=True).lower())

    def score(index: int, given: Inputs, expected: Tensor, actual: Tensor) -> Scores:
        is_same = words(expected) == words(actual)
        return {"same transcript": float(is_same)} | _cosine(index, given, expected, actual)

    model = _Wrapped(whole.model.encoder, lambda m, x: m(x).last_hidden_state)
    return Task(model, inputs, len(_sentences()), score, calibration=8, most_inputs=8)


MODELS = {
    "timm/resnet18.a1_in1k": Model("ResNet", _classifier),
    "timm/mobilenetv3_small_100.lamb_in1k": Model("MobileNetV3", _classifier),
    "timm/efficientnet_b0.ra_in1k": Model("EfficientNet", _classifier),
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": Model("ViT", _classifier),
    "timm/mobilenetv2_100.ra_in1k": Model("MobileNetV2", _classifier),
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": Model("MobileNetV4", _classifier),
    "timm/convnext_atto.d2_in1k": Model("ConvNeXt", _classifier),
    "timm/densenet121.ra_in1k": Model("DenseNet", _classifier),
    "facebook/dinov2-small": Model("DINOv2", _image_embedder),
    "sentence-transformers/all-MiniLM-L6-v2": Model("MiniLM", _text_embedder),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": Model(
        "DistilBERT", _text_classifier
    ),
    "distilbert/distilgpt2": Model("GPT-2", _language_model),
    "HuggingFaceTB/SmolLM2-135M": Model("Llama", _language_model, ("int8", "a16w4")),
    "openai/whisper-tiny": Model("Whisper", _speech_encoder),
}
