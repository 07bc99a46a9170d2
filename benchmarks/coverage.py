"""Drives PyTorch's own samples of its ops through the targets.

    python -m benchmarks.coverage --ops 'conv|pool' --limit 3     # a few samples of some ops
    python -m benchmarks.coverage --limit 6 --write docs/coverage.md    # the published tables

Verdicts are appended to the --results file, so a sweep goes on where it stopped.
"""

import argparse
import json
import re
import signal
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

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


def summary(chosen: list[Case], targets: list[str], results: Results) -> str:
    outcomes = [outcome for outcome in Outcome if outcome != Outcome.EXCLUDED]
    rows = []
    for target in targets:
        for dtype in ("all", *dict.fromkeys(case.dtype for case in chosen)):
            counts = _counts((c for c in chosen if dtype in ("all", c.dtype)), target, results)
            share = f"{counts[Outcome.RIGHT] / max(counts.total(), 1):.1%}"
            rows.append([target, dtype, counts.total(), share, *(counts[o] for o in outcomes)])
    return _table(["target", "type", "samples", "share right", *outcomes], rows)


def by_op(chosen: list[Case], targets: list[str], results: Results) -> str:
    def cell(op: str, target: str) -> str:
        counts = _counts((case for case in chosen if case.op == op), target, results)
        return ", ".join(f"{counts[o]} {o}" for o in Outcome if counts[o]) or "all excluded"

    ops = dict.fromkeys(case.op for case in chosen)
    return _table(["op", *targets], ([f"`{op}`", *(cell(op, t) for t in targets)] for op in ops))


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
    add("--targets", nargs="+", choices=[*TOLERANCES, *QUANTIZED], default=list(TOLERANCES))
    add("--dtypes", nargs="+", default=DTYPES)
    add("--ops", type=re.compile, default="", help="only the ops whose names contain this regex")
    add("--beyond-core", action="store_true", help="the rest of op_db, in place of Core ATen")
    add("--limit", type=int, help="at most this many samples per op and type")
    add("--results", type=Path, default=Path("build/coverage.jsonl"))
    add("--retry", action="store_true", help="judge again whatever was not right")
    add("--write", type=Path, metavar="PAGE", help="update the tables in this page")
    return parser


def main() -> int:
    options = _parser().parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    ops = filter(options.ops.search, other_ops() if options.beyond_core else core_ops())
    chosen = list(cases(list(ops), options.dtypes, options.limit))
    results = read_results(options.results)
    settled = (Outcome.RIGHT, Outcome.EXCLUDED) if options.retry else tuple(Outcome)
    done = {key for key, verdict in results.items() if verdict.outcome in settled}
    work = [(case, [t for t in options.targets if (str(case), t) not in done]) for case in chosen]
    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a") as file:
        for case, target, verdict in sweep(tqdm([item for item in work if item[1]], disable=None)):
            results[str(case), target] = verdict
            print(json.dumps([str(case), target, *verdict]), file=file, flush=True)
    faults = 0
    for case in chosen:
        for target in options.targets:
            if (verdict := results[str(case), target]).outcome in (Outcome.WRONG, Outcome.CRASHED):
                faults += 1
                print(f"{case} on {target}: {verdict.outcome}: {verdict.detail}")
    print(totals := summary(chosen, options.targets, results))
    if options.write:
        ops_table = by_op(chosen, options.targets, results)
        write_tables(options.write, {"summary": totals, "ops": ops_table})
    return int(faults > 0)


if __name__ == "__main__":
    raise SystemExit(main())
