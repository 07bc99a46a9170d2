"""Finding the ops that a vendor's tool gets wrong, and another lowering for just those."""

import math
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError, Refusal, Unsupported, first_line
from fxdsl.dialects.evaluation import stored_values
from fxdsl.dialects.function import function_named, methods
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import Array
from fxdsl.lowering.alternatives import moves_for, site_of
from fxdsl.lowering.extraction import extract
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices, Move, Outcome, Search
from fxdsl.proof.calls import Results
from fxdsl.proof.errors import NotRunnable, VendorError, WrongNumbers
from fxdsl.proof.inputs import Sample, Samples
from fxdsl.proof.reduction import Reduction, minimize, used_outside
from fxdsl.proof.repairs import IN_FLOAT
from fxdsl.proof.simulation import Simulation
from fxdsl.proof.standards import Standard

_MOST_REGIONS = 120
"""How many parts of a model are compiled to find the guilty ops of one fault."""
_MOST_GUILTY = 12
"""A fault that takes more ops than this has not been found."""
_BLAMELESS_MARGIN = 20.0

Ops = tuple[TensorOp, ...]


class Toolchain(Protocol):
    """From legal `nn` IR through the vendor's compiler to its emulator."""

    @property
    def name(self) -> str: ...

    @property
    def alternatives(self) -> RuleSet: ...

    def run(self, module: ModuleOp, choices: Choices, calls: Sequence[Sample]) -> Sequence[Results]:
        """Compiles a module of one method, and runs it."""
        ...

    def without_each_extension(self) -> Iterator[tuple[str, AbstractContextManager[None]]]:
        """Each rule and pass of the user's, and a context in which it is switched off."""
        ...


@dataclass
class _Region:
    """Some ops as a module of their own, with the inputs that they had in the model."""

    ops: Ops
    module: ModuleOp
    simulation: Simulation


@dataclass
class Repairer:
    """Changes `choices` for `module`, one fault at a time."""

    module: ModuleOp
    toolchain: Toolchain
    standard: Standard
    choices: Choices
    repairs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What has been done, by site."""
    _tried: set[Move] = field(default_factory=set)
    _min_snr: float = 0.0

    def repair(self, fault: CompileError, samples: Samples, is_fatal: bool = True) -> None:
        """Avoids one cause of `fault`, which the module has on `samples`, or else raises."""
        # An op that is far more accurate than the whole is not to blame, even if it is not exact.
        standard, severity = self.standard, getattr(fault, "sqnr", math.inf) + _BLAMELESS_MARGIN
        self._min_snr = min(max(severity, standard.min_snr), standard.trusted_snr())
        regions = (self._guilty(fault, m.name, samples[m.name]) for m in methods(self.module))
        if (region := next(filter(None, regions), None)) is None:
            if isinstance(fault, Unsupported):
                raise fault
            cause = "No part of the model fails by itself, so it cannot be repaired."
            raise VendorError(f"{fault.message}\n{cause}", fault.location)
        failure = self._failure(region, self.choices) or fault
        if name := self._guilty_extension(region):  # which is named, and never repaired around
            op = region.ops[-1]
            cause = f"{name} is wrong for {op.signature}, which is right without it"
            raise CompileError(f"{cause}: {failure.message}", op.source)
        search = Search(lambda choices: Outcome(bool(self._failure(region, choices))), self.choices)
        moves = [move for move in self._moves(region.ops) if move not in self._tried]
        moves = [move for move in moves if is_fatal or move.option != IN_FLOAT]
        if (move := search.take_first_passing(moves)) is None:
            raise self._refusal(region, failure) if is_fatal else failure
        self._tried |= {move, Move(move.site, self.choices.get(move.site))}
        self.choices = search.choices
        op = next(op for op in region.ops if site_of(op) == move.site)
        self.repairs[move.site] = {
            "op": op.signature,
            "source": str(op.source),
            "fault": first_line(failure),
            "repair": move.option or "the default lowering",
        }

    def _moves(self, ops: Ops) -> list[Move]:
        """Back from a tuned choice first; then the mildest change, on the heaviest op."""
        ops = tuple(sorted(ops, key=lambda op: (op.kind.is_view, op.kind.elementwise)))
        defaults = [Move(site, None) for site in map(site_of, ops) if site in self.choices]
        others = moves_for(ops, self.toolchain.alternatives) if len(ops) <= _MOST_GUILTY else []
        return [*defaults, *others]

    def _guilty(self, fault: CompileError, method: str, calls: Sequence[Sample]) -> _Region | None:
        function = function_named(self.module, method)
        ops = tuple(op for op in function.ops if not op.kind.is_constant)
        values = [*function.inputs, *(value for op in ops for value in op.outputs)]
        whole = Simulation(self.module, method, calls, self.standard.precision)
        for numbers in (whole.numbers_in(call, values) for call in range(len(calls))):

            @cache
            def failing(some: Ops, numbers: Any = numbers) -> _Region | None:
                if failing.cache_info().currsize > _MOST_REGIONS:
                    return None
                region = self._region(some, numbers)
                failure = region and self._failure(region, self.choices)
                return region if failure and _are_alike(failure, fault) else None

            named = {refusal.location for refusal in getattr(fault, "refusals", ())}
            starts = tuple(op for op in ops if op.source in named), ops
            if start := next((some for some in starts if some and failing(some)), None):
                return failing(minimize(start, failing))
        return None

    def _region(self, ops: Ops, numbers: dict[Any, Array]) -> _Region | None:
        # Buffers become plain inputs and outputs, so that one call shows all that the ops do.
        ops = tuple(op for op in ops if op.kind not in (nn.read_state, nn.write_state))
        if not (outputs := used_outside(ops)):
            return None
        module, cut = extract(ops, outputs)
        inputs = [np.asarray(stored_values(numbers[v], v.type), order="C") for v in cut]
        simulation = Simulation(module, "forward", [inputs], self.standard.precision)
        return _Region(ops, module, simulation)

    def _failure(self, region: _Region, choices: Choices) -> CompileError | None:
        try:
            (results,) = self.toolchain.run(region.module, choices, region.simulation.calls)
        except NotRunnable:
            return None
        except CompileError as error:
            return error
        wrong = region.simulation.mismatch(0, results, self._min_snr)
        return wrong and WrongNumbers(f"wrong numbers in {wrong}", wrong.sqnr)

    def _guilty_extension(self, region: _Region) -> str | None:
        for name, switched_off in self.toolchain.without_each_extension():
            with switched_off:
                if self._failure(region, self.choices) is None:
                    return name
        return None

    def _refusal(self, region: _Region, failure: CompileError) -> CompileError:
        if isinstance(failure, Unsupported):
            return failure
        path = Path(tempfile.mkdtemp(prefix="fxdsl-reproducer-"), "case.mlir")
        target = shlex.quote(self.toolchain.name)
        command = f"fxdsl compile %s --target {target} --inputs %s.npz --check -o %s.out.mlir"
        Reduction(region.module, region.simulation.calls[0], failure.message, command).save(path)
        reason = f"no lowering of it works on the vendor's tool ({first_line(failure)})"
        guilty = [op for op in region.ops if not op.kind.is_view] or region.ops
        advice = f"Change these lines, or their sizes. {path} reproduces the fault."
        refusals = [Refusal(op.signature, reason, op.source) for op in guilty]
        return Unsupported(self.toolchain.name, refusals, advice)


def _are_alike(first: CompileError, second: CompileError) -> bool:
    """A part may be refused for the way in which it was cut out, which is not the fault."""
    kinds = (WrongNumbers, VendorError, Unsupported)
    return all(isinstance(first, kind) == isinstance(second, kind) for kind in kinds)
