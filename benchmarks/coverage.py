"""Drives PyTorch's own samples of its ops through the targets.

    python -m benchmarks.coverage --write docs/coverage.md          # the published tables
    python -m benchmarks.coverage --ops 'conv|pool' --limit 3       # more samples of some ops

Verdicts are appended to the --results file, so a sweep goes on where it stopped.
"""

import argparse
import json
import random
import re
import signal
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm import tqdm

from benchmarks.op_samples import Case, cases, core_ops, other_ops
from benchmarks.verdicts import QUANTIZED, TOLERANCES, Outcome, Verdict, judge
from fxdsl.dialects.errors import CompileError
from fxdsl.targets.isolation import Isolated

DTYPES = ["float32", "int32", "int64", "bool"]
SECONDS_PER_CASE = 300

Results = dict[tuple[str, str], Verdict]
"""By case and target."""


class Run(NamedTuple):
    """One target on one suite's samples of some types."""

    suite: str
    target: str
    dtypes: list[str]
    ops: int | None = None
    """Only this many of the suite's ops, in a seeded order."""


SUITES = {"Core ATen": core_ops, "beyond": other_ops}
PUBLISHED = [
    Run("Core ATen", "tosa", DTYPES),
    Run("beyond", "tosa", DTYPES[:1]),
    Run("Core ATen", "qnn", DTYPES[:1], 152),
    *(Run("Core ATen", target, DTYPES[:1], 152) for target in QUANTIZED),
]

Plan = dict[tuple[str, str], list[Case]]
"""The cases of each suite and target."""


class _Judge:
    def judge(self, case: Case, targets: list[str]) -> dict[str, Verdict]:
        signal.alarm(SECONDS_PER_CASE)  # ends this process, which counts as a crash
        verdicts = judge(case, targets)
        signal.alarm(0)
        return verdicts


def sweep(work: Iterable[tuple[Case, list[str]]]) -> Iterator[tuple[Case, str, Verdict]]:
    """Judges each case on its targets in a child process, which is replaced if it dies."""
    child = Isolated("the sweep", _Judge)
    for case, targets in work:
        try:
            verdicts = child.call("judge", case, targets)
        except CompileError as error:
            verdicts = dict.fromkeys(targets, Verdict(Outcome.CRASHED, str(error)))
            child = Isolated("the sweep", _Judge)
        yield from ((case, target, verdict) for target, verdict in verdicts.items())


def read_results(path: Path) -> Results:
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(case, target): Verdict(Outcome(kind), detail) for case, target, kind, detail in rows}


def _table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _counts(chosen: Iterable[Case], target: str, results: Results) -> Counter[Outcome]:
    outcomes = (results[str(case), target].outcome for case in chosen)
    return Counter(outcome for outcome in outcomes if outcome != Outcome.EXCLUDED)


def summary(plan: Plan, results: Results) -> str:
    outcomes = [outcome for outcome in Outcome if outcome != Outcome.EXCLUDED]
    rows = []
    for (suite, target), chosen in plan.items():
        for dtype in dict.fromkeys(case.dtype for case in chosen):
            counts = _counts((case for case in chosen if case.dtype == dtype), target, results)
            share = f"{counts[Outcome.RIGHT] / max(counts.total(), 1):.1%}"
            rows.append(
                [suite, target, dtype, counts.total(), share, *(counts[o] for o in outcomes)]
            )
    return _table(["ops", "target", "type", "samples", "share right", *outcomes], rows)


def by_op(plan: Plan, results: Results) -> str:
    """For each suite and target, the ops with a sample that is not right."""
    rows = []
    for (suite, target), chosen in plan.items():
        for outcome in (o for o in Outcome if o not in (Outcome.RIGHT, Outcome.EXCLUDED)):
            found = (case.op for case in chosen if results[str(case), target].outcome == outcome)
            if names := ", ".join(f"`{op}`" for op in sorted(set(found))):
                rows.append([suite, target, outcome, names])
    return _table(["ops", "target", "outcome", "entries of `op_db`"], rows)


def write_tables(path: Path, tables: dict[str, str]) -> None:
    """Replaces what stands between each pair of `<!-- name -->` marks."""
    text = path.read_text()
    for name, table in tables.items():
        before, _, after = text.split(mark := f"<!-- {name} -->")
        text = f"{before}{mark}\n{table}\n{mark}{after}"
    path.write_text(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, help="in place of the published choice")
    add("--targets", nargs="+", choices=[*TOLERANCES, *QUANTIZED], help="likewise")
    add("--dtypes", nargs="+", help="likewise")
    add("--ops", type=re.compile, default="", help="only the ops whose names contain this regex")
    add("--limit", type=int, default=1, help="the most samples per op and type (default: 1)")
    add("--results", type=Path, default=Path("build/coverage.jsonl"))
    add("--retry", action="store_true", help="judge again whatever was not right")
    add("--write", type=Path, metavar="PAGE", help="update the tables in this page")
    return parser


def _plan(options: argparse.Namespace) -> Plan:
    runs = PUBLISHED
    if options.suites or options.targets or options.dtypes:
        pairs = product(options.suites or SUITES, options.targets or TOLERANCES)
        runs = [Run(suite, target, options.dtypes or DTYPES) for suite, target in pairs]
    ops = {suite: [*filter(options.ops.search, names())] for suite, names in SUITES.items()}
    for names in ops.values():
        random.Random(0).shuffle(names)
    return {
        (run.suite, run.target): [*cases(ops[run.suite][: run.ops], run.dtypes, options.limit)]
        for run in runs
    }


def main() -> int:
    options = _parser().parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    plan, results = _plan(options), read_results(options.results)
    pairs = [(case, target) for (_, target), chosen in plan.items() for case in chosen]
    settled = (Outcome.RIGHT, Outcome.EXCLUDED) if options.retry else tuple(Outcome)
    done = {key for key, verdict in results.items() if verdict.outcome in settled}
    work = defaultdict(list)
    for case, target in pairs:
        if (str(case), target) not in done:
            work[case, target == "tosa"].append(target)  # TOSA is quick, so it goes first
    jobs = [(case, targets) for (case, _), targets in work.items()]
    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a") as file:
        for case, target, verdict in sweep(tqdm(jobs, disable=None)):
            results[str(case), target] = verdict
            print(json.dumps([str(case), target, *verdict]), file=file, flush=True)
    faults = 0
    for case, target in pairs:
        if (verdict := results[str(case), target]).outcome in (Outcome.WRONG, Outcome.CRASHED):
            faults += 1
            print(f"{case} on {target}: {verdict.outcome}: {verdict.detail}")
    print(totals := summary(plan, results))
    if options.write:
        write_tables(options.write, {"summary": totals, "ops": by_op(plan, results)})
    return int(faults > 0)


if __name__ == "__main__":
    raise SystemExit(main())
