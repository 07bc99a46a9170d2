"""Checking random programs: eager PyTorch against the importer, the text, each pass and targets.

Small graphs run in batches, with no proof. One that the judge doubts there, and each graph of real
size, is compiled as a user would compile it. What that repairs, or refuses for a cause that it
names, is no fault.
"""

import io
import traceback
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import ModuleOp

import fxdsl
from fxdsl.dialects.errors import CompileError, Unsupported
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.function import all_ops, function_named, verify
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.text.storage import read_sources, write_stream
from fxdsl.dialects.types import F32
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.io.calling_convention import Convention
from fxdsl.driver.io.samples import calibration_samples
from fxdsl.driver.pipeline import passes_for
from fxdsl.driver.registry import find_target
from fxdsl.driver.search.proving import SELF_REPAIR
from fxdsl.frontend.importer import import_program
from fxdsl.lowering.extraction import extract
from fxdsl.lowering.matching import computes_on_integers
from fxdsl.lowering.observers import observing
from fxdsl.lowering.passes import run_passes
from fxdsl.proof.errors import Imprecise, VendorError
from fxdsl.proof.judge import judge
from fxdsl.proof.rounding import Reference, results_of
from fxdsl.proof.standards import Standard
from fxdsl.proof.verifier import NumericVerifier
from fxdsl.quantization.calibration import Quantizer
from fxdsl.quantization.passes import FUSE_QUANTIZATION
from fxdsl.targets.base import Target
from fxdsl.workbench.failures import Check, Failure, failure_of, target_fails
from fxdsl.workbench.reduce import reduce
from tests.fuzz.graphs import generate, generate_at_real_size

BATCH, MOST_REWRITES = 24, 300
_REFUSING = tuple(f"fxdsl.quantization.{name}" for name in ("observation", "weights", "widening"))
_REFUSING += ("fxdsl.proof.integer_ranges",)
"""Where a plain `CompileError` is about the model's numbers, and not about a fault of ours."""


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

    @cached_property
    def reference(self):
        return Reference(self.module, self.inputs)

    def verdict(self, actual, min_snr):
        return judge([(self.expected or self.reference.results, actual)], min_snr)

    def require(self, stage, actual):
        """A stage is wrong if it fails the judge, and rounding does not explain that."""
        if mismatch := self.reference.mismatch(actual, self.expected):
            shaped = [a.reshape(b.shape) for a, b in zip(actual, self.reference.results)]
            if not self.verdict(shaped, Standard.of(self.module, F32).min_snr).passes:
                raise Wrong(stage, f"output {mismatch.result}: {mismatch}")

    def is_plainly_right(self, actual, target):
        standard = Standard.of(self.module, target.precision)
        return self.verdict(actual, standard.trusted_snr()).passes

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


def can_calibrate(subject):
    is_quantized = any(value.quant for op in all_ops(subject.module) for value in op.outputs)
    return not is_quantized and any(array.any() for array in subject.inputs)


def calibrated(subject, target, scheme):
    """The subject as `quantize=` leaves it."""
    module, conventions = subject.module.clone(), {"forward": Convention.of(subject.function, None)}
    steps = Quantizer(scheme, calibration_samples([subject.inputs], conventions), target).passes()
    passes = passes_for(target, steps)
    run_passes(module, passes[: [step.name for step in passes].index(steps[-1].name) + 1])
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


def reasons_of(error):
    """The causes for which `error` refuses an op of the model. It has none if it is a fault."""
    if isinstance(error, Unsupported):
        return {f"{refusal.op.partition('(')[0]}: {refusal.reason}" for refusal in error.refusals}
    while type(error) is CompileError and isinstance(error.__context__, CompileError):
        error = error.__context__  # which was raised again, with the sample's number
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    origin = frame.f_globals["__name__"]
    is_refusal = isinstance(error, Imprecise) or (
        type(error) is CompileError and origin.startswith(_REFUSING)
    )
    return {f"{origin}.{frame.f_code.co_name}"} if is_refusal else set()


@dataclass
class Fault:
    seed: int
    target: Target
    failure: Failure
    subject: Subject | None = None
    check: Check | None = None
    """What fails on the subject."""

    def __str__(self):
        return f"seed {self.seed} on {self.target.name}: {self.failure.text}"

    def reduced(self):
        """The fewest ops that fail alike, or None if only PyTorch or a whole batch shows it."""
        if self.subject is None or not self.check(self.subject.module, self.subject.inputs):
            return None
        return reduce(self.subject.module, self.check, self.subject.inputs)


def _failure(error):
    return Failure(error.stage, str(error)) if isinstance(error, Wrong) else failure_of(error)


class Fuzzer:
    """`counts` says what became of the graphs, and `refusals` and `repairs` why."""

    def __init__(self, target, scheme=None, real_sizes=False):
        self.target, self.scheme, self.real_sizes = find_target(target), scheme, real_sizes
        self.draw = generate_at_real_size if real_sizes else generate
        self.counts, self.refusals, self.repairs = Counter(), Counter(), []

    def faults(self, seeds):
        batch = []
        for seed in seeds:
            yield from self._start(seed, batch)
            if len(batch) == BATCH:
                yield from self._run(batch)
                batch = []
        if batch:
            yield from self._run(batch)

    def _start(self, seed, batch):
        """Tries a graph at once, or adds it to `batch`, lowered."""
        graph = self.draw(seed)
        self.counts["generated"] += 1
        original = subject = None
        try:
            original = subject = imported(graph)
            if self.scheme and not can_calibrate(original):
                self.counts["without calibration"] += 1
                return
            if not self.real_sizes:
                subject = (
                    calibrated(original, self.target, self.scheme) if self.scheme else original
                )
                module = lowered(subject, self.target)
        except Exception as error:
            if not self._is_refusal(error):
                check = Check(
                    self._lowering_failure, f"fxdsl compile %s --target {self.target.name}"
                )
                yield Fault(seed, self.target, _failure(error), subject, check)
            return
        if self.real_sizes:
            yield from self._compile(original)
        elif _can_merge(function_named(module)):
            batch.append((subject, module, original))
        else:
            yield from self._run([(subject, module, original)])

    def _lowering_failure(self, module, inputs):
        try:
            lowered(Subject(module, list(inputs)), self.target)
        except Exception as error:
            return _failure(error)

    def _is_refusal(self, error):
        self.refusals.update(reasons := reasons_of(error))
        self.counts.update(["refused"] * bool(reasons))
        return bool(reasons)

    def _run(self, batch):
        try:
            results = run_together(self.target, [entry[:2] for entry in batch])
        except Exception as error:
            if not isinstance(error, CompileError) and not batch[1:]:
                yield Fault(batch[0][0].seed, self.target, _failure(error))
            elif batch[1:]:
                yield from self._run(batch[: len(batch) // 2])
                yield from self._run(batch[len(batch) // 2 :])
            else:
                yield from self._compile(batch[0][2])
            return
        for (subject, _, original), actual in zip(batch, results):
            if subject.is_plainly_right(actual, self.target):
                self.counts["right"] += 1
            else:
                yield from self._compile(original)

    def _compile(self, subject):
        """With the proof, and only if that finds a fault of the vendor's, with self-repair too."""
        options = {"quantize": self.scheme, "calibration": [subject.inputs]} if self.scheme else {}
        arguments = {
            "target": self.target,
            "samples": [subject.inputs],
            "check": "always",
            **options,
        }
        vendor_error = None
        try:
            try:
                fxdsl.compile(subject.module, disable=[SELF_REPAIR], **arguments)
                self.counts["right"] += 1
                return
            except (VendorError, Unsupported) as error:
                vendor_error = error if isinstance(error, VendorError) else None
            repairs = fxdsl.compile(subject.module, **arguments).report()["proof"]["repairs"]
            self.counts["repaired"] += 1
            self.repairs += [(subject.seed, repair) for repair in repairs]
        except Exception as error:
            if vendor_error or not self._is_refusal(error):
                failure = Failure(self.target.name, str(error)) if vendor_error else _failure(error)
                whole = None if self.scheme else subject  # a part has no calibration data
                yield Fault(subject.seed, self.target, failure, whole, target_fails(self.target))
