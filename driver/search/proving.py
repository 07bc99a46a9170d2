"""Building a binary that passes the judge: run it, repair what the vendor gets wrong, repeat."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, Unsupported, first_line
from fxdsl.driver.search.backend import Backend
from fxdsl.driver.search.emulation import Emulation
from fxdsl.driver.search.original import Original
from fxdsl.lowering.disabling import declare_switch, disabled_names
from fxdsl.lowering.observers import observing
from fxdsl.lowering.search import Choices
from fxdsl.proof.calls import Results
from fxdsl.proof.errors import NotRunnable, VendorError
from fxdsl.proof.examination import Examination
from fxdsl.proof.inputs import Sample
from fxdsl.proof.progress import progress
from fxdsl.proof.self_repair import Repairer
from fxdsl.proof.standards import Standard
from fxdsl.proof.ties import Rankings
from fxdsl.targets.base import Binary

SELF_REPAIR = "self-repair"
"""With this name in `disable=`, a fault that the proof finds is an error at once."""
declare_switch(SELF_REPAIR)

_MOST_REPAIRS = 32
_MOST_IMPROVEMENTS = 3
"""How many repairs are made in a binary that passes already."""


@dataclass
class Build:
    lowered: ModuleOp
    binary: Binary
    choices: Choices
    proof: dict[str, Any] = field(
        default_factory=lambda: {"methods": {}, "repairs": [], "unproven": []}
    )
    """What was proven, on what, and what could not be, as plain data."""
    calls: dict[str, list[tuple[Sample, Results]]] = field(default_factory=dict)
    """What the binary gave in the proof."""


@dataclass
class Prover:
    """Proves the binary of `module`, which is legal `nn` IR. It is left as it is."""

    module: ModuleOp
    originals: Mapping[str, Original]
    backend: Backend
    standard: Standard

    def __post_init__(self) -> None:
        self._examinations: dict[str, Examination] = {}

    @property
    def has_excused_a_miss(self) -> bool:
        return any(examination.notes for examination in self._examinations.values())

    def build(self, choices: Choices, binary: Binary | None = None) -> Build:
        """`binary` is that of `choices`, if it exists already."""
        repairer = Repairer(self.module, self.backend, self.standard, choices)
        lowered, passing = self.backend.lower(self.module, choices), None
        rounds = 0 if SELF_REPAIR in disabled_names.get() else _MOST_REPAIRS
        while True:
            try:
                binary = binary or self.backend.target.emit(lowered)
                with observing(alone=True):
                    fault = self._prove(build := Build(lowered, binary, repairer.choices))
                build.proof["repairs"] = list(repairer.repairs.values())
                if fault is None:
                    return build
                passing, rounds = build, min(rounds, _MOST_IMPROVEMENTS)
            except (VendorError, Unsupported) as error:
                fault = error
            try:
                if (rounds := rounds - 1) < 0:
                    raise fault
                lowered, binary = self._repaired(repairer, fault, is_fatal=passing is None), None
            except CompileError as error:
                if passing is None:
                    raise
                passing.proof["unproven"].append(f"inexact, but good enough: {first_line(error)}")
                return passing

    def _repaired(self, repairer: Repairer, fault: CompileError, is_fatal: bool) -> ModuleOp:
        samples = {name: [c.inputs for c in o.trial[0]] for name, o in self.originals.items()}
        with observing(alone=True), progress(f"repairing a fault on {self.backend.name}"):
            repairer.repair(fault, samples, is_fatal)
            return self.backend.lower(self.module, repairer.choices)

    def _prove(self, build: Build) -> VendorError | None:
        """Fills in the proof, or raises. It gives a fault that is too slight to fail the judge."""
        suspicion = None
        methods, unproven = build.proof["methods"], build.proof["unproven"]
        emulation = Emulation(build.binary, self.module, build.lowered)
        for name, original in self.originals.items():
            if not (calls := original.trial[0]):
                unproven.append(f"{name}: no inputs were found on which the original model runs")
                continue
            if name not in self._examinations:
                rankings = Rankings(original.module, name, self.standard.min_snr)
                arguments = self.module, name, *original.trial, rankings, self.standard
                self._examinations[name] = Examination(*arguments)
            examination, inputs = self._examinations[name], [call.inputs for call in calls]
            with progress(f"proving {name} on {self.backend.name}"):
                try:
                    results = emulation.run(name, inputs)
                except NotRunnable as reason:
                    unproven.append(f"{name}: {reason.message}")
                    continue
                figures = examination.examine(results)
            build.calls[name] = list(zip(inputs, results))
            methods[name] = {
                "against": original.authority,
                "calls": [
                    {"input": call.origin, "results": {f.name: f.summary() for f in found}}
                    for call, found in zip(calls, figures)
                ],
            }
            if hidden := len(original.trial[1][-1].keys() - results[-1].keys()):
                unproven.append(f"{name}: {hidden} buffer(s), but for what a second call reads")
            unproven += [f"{name}: {note}" for note in examination.notes]
            suspicion = suspicion or examination.suspicion
        return suspicion
