"""Runs every measurement, two at a time, and writes docs/performance.md from them.

python -m benchmarks.bench [--only PATTERN] [--again]

Results are kept in build/bench.json as they come, so a stopped run goes on where it was.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from benchmarks.page import write_page
from benchmarks.unseen import UNSEEN
from benchmarks.zoo import ZOO

CORES = 2
RESULTS = Path("build/bench.json")
# The Arm peer takes minutes over it even in float.
_FLOAT_ONLY = "smollm_135m"

JOBS = [
    *(
        f"measure {model} {flow}"
        for flow in ("tosa", "qnn", "ethos-u-int8", "qnn-int8")
        for model in (*ZOO, *UNSEEN)
        if model != _FLOAT_ONLY or "int8" not in flow
    ),
    *(f"scale {name}" for name in ("growth", "memory tosa", "memory qnn", "commands", "billion")),
]


def run(job: str) -> object:
    module, *arguments = job.split()
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode:
        print(f"{job} failed:\n{finished.stderr[-2000:]}", file=sys.stderr)
        return None
    return json.loads(finished.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="*", help="a pattern such as 'measure llama *'")
    parser.add_argument("--again", action="store_true", help="measure what has a result, too")
    options = parser.parse_args()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.parent.mkdir(exist_ok=True)
    jobs = [
        job for job in fnmatch.filter(JOBS, options.only) if options.again or job not in results
    ]
    with ThreadPoolExecutor(CORES) as pool:
        running = {pool.submit(run, job): job for job in jobs}
        for finished in as_completed(running):
            if (result := finished.result()) is not None:
                results[running[finished]] = result
                RESULTS.write_text(json.dumps(results, indent=1))
                print(running[finished], result, flush=True)
    write_page({job: results[job] for job in JOBS if job in results}, Path("docs"))
    sys.exit(any(job not in results for job in jobs))


if __name__ == "__main__":
    main()
