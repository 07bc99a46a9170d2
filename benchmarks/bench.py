"""Measures fxdsl against its peers, and writes docs/performance.md from all the results so far.

    python -m benchmarks.bench                  everything that has no result yet
    python -m benchmarks.bench cycles           the vendors' estimates, which are deterministic
    python -m benchmarks.bench times            compile times, which need a quiet machine
    python -m benchmarks.bench scale            growth, memory and cold commands
    python -m benchmarks.bench page             only the page

Each result is kept in a file of its own, so a stopped run goes on where it was.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.jobs import MODELS, PEERS, WHOLE, Job, all_jobs, read_results
from benchmarks.page import write_page


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    flows, contenders = (sorted({job[field] for job in all_jobs()}) for field in (1, 3))
    parser.add_argument("kind", nargs="?", choices=["cycles", "times", "scale", "page"])
    for name, known in (("models", MODELS), ("flows", flows), ("contenders", contenders)):
        listing = "only these, of: " + " ".join(known)
        parser.add_argument(f"--{name}", nargs="+", choices=known, metavar="NAME", help=listing)
    parser.add_argument("--again", choices=["ours", "all"], help="replace results that exist")
    parser.add_argument("--tflite", type=Path, help="the folder of MLPerf Tiny's .tflite files")
    parser.add_argument("--cache", type=Path, default=Path("build/bench"), help="for the results")
    parser.add_argument("--jobs", type=int, default=2, help="how many to measure at a time")
    return parser.parse_args()


def is_wanted(job: Job, options: argparse.Namespace) -> bool:
    is_named = all(
        name in (chosen or [name]) or name == WHOLE
        for name, chosen in zip(job[1:], (options.flows, options.models, options.contenders))
    )
    is_stale = options.again == "all" or (options.again == "ours" and job.contender not in PEERS)
    is_due = is_stale or not job.path(options.cache).exists()
    has_files = job.flow != "mlperf-tiny" or options.tflite is not None
    return options.kind in (None, job.kind) and is_named and is_due and has_files


def main() -> None:
    options = parse_arguments()

    def measure(job: Job) -> bool:
        result = job.run(options.cache, options.tflite)
        print(*job, result, flush=True)
        return result is not None

    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(measure, (job for job in all_jobs() if is_wanted(job, options))))
    write_page(read_results(options.cache), Path("docs"))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
