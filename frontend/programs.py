"""The things that users hand us, as exported programs."""

import os
import warnings
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.frontend.archive import load_program
from fxdsl.frontend.attributes import export_with_state
from fxdsl.frontend.locations import model_frames
from fxdsl.frontend.observers import switches_as_numbers
from fxdsl.frontend.torch_internals import recording_frames


def as_program(model: Any, example_inputs: Any = None) -> ExportedProgram:
    """The program of an `ExportedProgram`, a `.pt2` path, or a module with example inputs."""
    if isinstance(model, ExportedProgram):
        return model
    if isinstance(model, str | os.PathLike):
        return load_program(model)
    if not isinstance(model, torch.nn.Module):
        expected = "an ExportedProgram, a .pt2 path or a torch.nn.Module"
        raise CompileError(f"the model must be {expected}, not {type(model).__name__}")
    if example_inputs is None:
        raise CompileError("a torch.nn.Module needs example_inputs")
    inputs = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
    try:
        with recording_frames(partial(model_frames, __file__)), switches_as_numbers(model):
            return export_with_state(model, inputs, partial(_export, model, tuple(inputs)))
    except CompileError:
        raise
    except Exception as error:  # exporting runs the user's own code
        raise CompileError(f"torch.export cannot export the model: {first_line(error)}") from error


def _export(model: torch.nn.Module, inputs: tuple[Any, ...]) -> ExportedProgram:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
        return torch.export.export(model, inputs)
