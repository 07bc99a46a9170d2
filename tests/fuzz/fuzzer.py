"""Checking random programs: eager PyTorch against the importer, the text, each pass and targets."""

import io
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, Unsupported
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.function import all_ops, function_named, verify
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.text.storage import read_sources, write_stream
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.calling_convention import Convention
from fxdsl.driver.pipeline import passes_for
from fxdsl.driver.registry import find_target
from fxdsl.driver.samples import calibration_samples
from fxdsl.frontend.importer import import_program
from fxdsl.lowering.extraction import extract
from fxdsl.lowering.matching import computes_on_integers
from fxdsl.lowering.observers import observing
from fxdsl.lowering.passes import run_passes
from fxdsl.proof.rounding import Reference, results_of
from fxdsl.proof.verifier import NumericVerifier
from fxdsl.quantization.calibration import Quantizer
from fxdsl.quantization.passes import FUSE_QUANTIZATION
from fxdsl.targets.base import Target
from fxdsl.workbench.failures import Check, Failure, failure_of
from fxdsl.workbench.reduce import reduce
from tests.fuzz.graphs import generate

BATCH, MOST_REWRITES = 24, 300
INTEGER_DECIBELS = 25
"""Integer norms and tables may miss by several steps, so only a result below this is wrong."""


class Wrong(Exception):
    def __init__(self, stage, detail):
        super().__init__(f"{stage}: {detail}")
        self.stage = stage


@dataclass
class Subject:
    """A module, with what it must give. Without `expected`, the interpreter says."""

    module: ModuleOp
    inputs: list[np.ndarray]
    expected: list[np.ndarray] | None = None
    seed: int = 0
    references: dict = field(default_factory=dict)

    def require(self, stage, actual, precision=np.dtype("float32")):  # noqa: B008
        if precision not in self.references:
            self.references[precision] = Reference(self.module, self.inputs, precision=precision)
        mismatch = self.references[precision].mismatch(actual, self.expected)
        if mismatch and not (self.is_calibrated and mismatch.decibels > INTEGER_DECIBELS):
            raise Wrong(stage, f"output {mismatch.result}: {mismatch}")

    @property
    def is_calibrated(self):
        return any(map(computes_on_integers, all_ops(self.module)))

    @property
    def function(self):
        return function_named(self.module)


class AgainstEager(NumericVerifier):
    """Checks each rule application against the IR before it, and each pass against PyTorch."""

    def __init__(self, subject):
        super().__init__(subject.inputs)
        self.subject, self.rules = subject, Counter()

    def rewriting(self, rule, op, replacement):
        # The engine's own budget is for large models, and takes long to run out.
        self.rules[rule] += 1
        if self.rules[rule] > MOST_REWRITES:
            raise Wrong("endless", self.rules.most_common(3))
        super().rewriting(rule, op, replacement)

    def after_pass(self, name, module):
        before = self._latest
        super().after_pass(name, module)
        if self._latest is None or self._latest is not before:
            verify(module)
        if self._latest is not None:
            self.subject.require(name, self._latest.results["forward"])


def imported(graph):
    module = import_program(graph.program)
    verify(module)
    outputs = function_named(module).outputs
    types = [(value.shape, value.dtype) for value in outputs]
    if types != (wanted := [(array.shape, array.dtype) for array in graph.expected]):
        raise Wrong("import", f"{types} in place of {wanted}")
    expected = [real_values(array, value.type) for array, value in zip(graph.expected, outputs)]
    subject = Subject(module, graph.inputs, expected, graph.seed)
    subject.require("import", results_of(Interpreter(module), graph.inputs, None))
    return subject


def calibrated(subject, target, scheme):
    """The subject as `quantize=` leaves it, or None if it holds infinities or is quantized."""
    module, conventions = subject.module.clone(), {"forward": Convention.of(subject.function, None)}
    steps = Quantizer(scheme, calibration_samples([subject.inputs], conventions), target).passes()
    passes = passes_for(target, steps)
    try:
        run_passes(module, passes[: passes.index(steps[-1]) + 1])
    except CompileError as error:
        if any(reason in error.message for reason in ("integers cannot hold", "already")):
            return None
        raise
    Interpreter(module).run(subject.inputs)  # computes the small weights, which then print inline
    return Subject(module, subject.inputs, seed=subject.seed)


def reparsed(module):
    """The module after printing and parsing, which must print alike."""
    write_stream(module, first := io.BytesIO(), locations=False)
    parsed = read_sources(io.BytesIO(first.getvalue()), "text")[0].parse()
    write_stream(parsed, second := io.BytesIO(), locations=False)
    if first.getvalue() != second.getvalue():
        raise Wrong("text", "it prints differently after parsing")
    return parsed


def lowered(subject, target):
    """The module in the target's dialect.

    Text is slow, so every second graph goes through it before the passes, and every eighth after.
    """
    module = subject.module.clone() if subject.seed % 2 else reparsed(subject.module)
    if subject.seed % 2 == 0:
        subject.require("text", results_of(Interpreter(module), subject.inputs, None))
    passes = passes_for(target)
    if subject.is_calibrated:
        run_passes(module, passes[passes.index(FUSE_QUANTIZATION) + 1 :])
    else:
        with observing(AgainstEager(subject)):
            run_passes(module, passes)
    return module if subject.seed % 8 else reparsed(module)


def run_together(target, batch):
    """Runs lowered modules as one, which spares the vendor's tool most of its start-up."""
    functions = [function_named(module) for _, module in batch]
    sources = {
        value: (array, original.type)
        for (subject, _), function in zip(batch, functions)
        for value, array, original in zip(function.inputs, subject.inputs, subject.function.inputs)
    }
    merged, inputs = batch[0][1], functions[0].inputs
    if batch[1:]:
        ops = [op for function in functions for op in function.ops]
        merged, inputs = extract(ops, [value for f in functions for value in f.outputs])
    types = [value.type for subject, _ in batch for value in subject.function.outputs]
    convention = Convention([sources[value][1] for value in inputs], types, ())
    artifact = Artifact(target, merged, target.emit(merged), {"forward": convention})
    results = map(real_values, artifact.run_arrays([sources[value][0] for value in inputs]), types)
    return [[next(results) for _ in function.outputs] for function in functions]


def _can_merge(function):
    """Merging drops unused inputs, and targets have their own ways with empty or idle graphs."""
    ports = (*function.inputs, *function.outputs)
    is_plain = all(not op.kind.has_effect and op.output.users for op in function.ops)
    return function.inputs and all(value.size and value.users for value in ports) and is_plain


def check_alone(subject, target):
    (results,) = run_together(target, [(subject, lowered(subject, target))])
    subject.require(target.name, results, target.precision)


@dataclass
class Fault:
    seed: int
    target: Target
    failure: Failure
    subject: Subject | None

    def __str__(self):
        return f"seed {self.seed} on {self.target.name}: {self.failure.text}"

    def reduced(self):
        """The fewest ops that fail alike, or None if only PyTorch or a whole batch shows it."""

        def run(module, inputs):
            try:
                check_alone(Subject(module, list(inputs)), self.target)
            except Exception as error:
                return _failure(error)

        if self.subject is None or not run(self.subject.module, self.subject.inputs):
            return None
        check = Check(run, f"fxdsl compare %s --target {self.target.name} --inputs %s.npz")
        return reduce(self.subject.module, check, self.subject.inputs)


def _failure(error):
    return Failure(error.stage, str(error)) if isinstance(error, Wrong) else failure_of(error)


class Fuzzer:
    """`counts` says how many graphs reached each stage, and `refusals` why others did not."""

    def __init__(self, target, scheme=None):
        self.target, self.scheme = find_target(target), scheme
        self.counts, self.refusals = Counter(), Counter()

    def faults(self, seeds):
        batch = []
        for seed in seeds:
            graph, subject = generate(seed), None
            self.counts["generated"] += 1
            try:
                subject = imported(graph)
                self.counts["imported"] += 1
                if self.scheme and not (subject := calibrated(subject, self.target, self.scheme)):
                    continue
                module = lowered(subject, self.target)
                self.counts["lowered"] += 1
            except Unsupported as error:
                self.counts["refused"] += 1
                self.refusals.update(
                    {f"{r.op.partition('(')[0]}: {r.reason}" for r in error.refusals}
                )
            except Exception as error:
                yield Fault(seed, self.target, _failure(error), subject)
            else:
                if _can_merge(function_named(module)):
                    batch.append((subject, module))
                else:
                    yield from self._run([(subject, module)])
            if len(batch) == BATCH:
                yield from self._run(batch)
                batch = []
        if batch:
            yield from self._run(batch)

    def _run(self, batch):
        try:
            results = run_together(self.target, batch)
        except Exception as error:
            halves = (batch[: len(batch) // 2], batch[len(batch) // 2 :]) if batch[1:] else ()
            faults = [fault for half in halves for fault in self._run(half)]
            yield from faults or [self._fault(batch[0][0], error)]
            return
        for (subject, _), actual in zip(batch, results):
            self.counts["run"] += 1
            try:
                subject.require(self.target.name, actual, self.target.precision)
            except Wrong as error:
                yield self._fault(subject, error)

    def _fault(self, subject, error):
        return Fault(subject.seed, self.target, _failure(error), subject)
