"""Whisper from the waveform: the log-mel front end and the encoder, whole on the NPU."""

import shutil
import subprocess
from functools import cache

import pytest
import torch
from scipy.io import wavfile
from scipy.signal import resample_poly

import fxdsl

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng speaks the samples"),
]

NAME, RATE = "openai/whisper-tiny", 16_000
CALIBRATION = [
    "The weather will be cold and windy tomorrow morning.",
    "She put the yellow flowers on the kitchen table.",
    "How many people live in this small village?",
    "Turn left at the next corner and then go straight.",
]
UNSEEN = [
    "Please open the window and turn on the light.",
    "The children are playing in the garden.",
]


class Listener(torch.nn.Module):
    """The steps of Whisper's own `log_mel_spectrogram`, and then its encoder."""

    def __init__(self, filters, encoder):
        super().__init__()
        self.register_buffer("filters", torch.tensor(filters.T).float())
        self.register_buffer("window", torch.hann_window(400))
        self.encoder = encoder

    def features(self, wave):
        spectrum = torch.stft(wave, 400, 160, window=self.window, return_complex=True)
        levels = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4

    def forward(self, wave):
        return self.encoder(self.features(wave)).last_hidden_state


@cache
def whisper():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model = WhisperForConditionalGeneration.from_pretrained(NAME).eval()
    return model, WhisperProcessor.from_pretrained(NAME)


def spoken(text, folder, seconds=30):
    subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "150", "-w", folder / "speech.wav", text], check=True
    )
    rate, samples = wavfile.read(folder / "speech.wav")
    wave = torch.tensor(resample_poly(samples / 32768, RATE, rate)).float()
    return (torch.nn.functional.pad(wave, (0, seconds * RATE - len(wave)))[None],)


def transcript(hidden):
    from transformers.modeling_outputs import BaseModelOutput

    model, processor = whisper()
    options = {"language": "en", "task": "transcribe", "max_new_tokens": 24}
    tokens = model.generate(encoder_outputs=BaseModelOutput(hidden), **options)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0]


@pytest.mark.parametrize(("target", "scheme"), [("qnn", None), ("ethos-u85-256", "a16w8")])
def test_the_transcript_stays_the_same(target, scheme, tmp_path):
    model, processor = whisper()
    listener = Listener(processor.feature_extractor.mel_filters, model.model.encoder)
    samples = [spoken(text, tmp_path) for text in CALIBRATION]
    options = {"quantize": scheme, "calibration": scheme and samples, "check": False}
    artifact = fxdsl.compile(listener, samples[0], target=target, **options)
    for text in UNSEEN:
        wave = spoken(text, tmp_path)
        with torch.no_grad():
            assert transcript(artifact.run(*wave)) == transcript(listener(*wave))
