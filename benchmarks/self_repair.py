"""How well self-repair stands in for a workaround: each of HTP's is switched off in turn.

python -m benchmarks.self_repair [NAME...]
"""

import sys
from collections import Counter

import fxdsl
from fxdsl.dialects.function import all_ops
from fxdsl.targets.qnn.errata.catalog import ERRATA

MIN_SNR = {None: 35, "a16w8": 35, "int8": 25, "a16w4": 17}
"""In dB, by scheme. A reproducer that brings its own scales counts as int8."""


def outcome(name: str) -> tuple[str, str]:
    """Whether the erratum's reproducer comes out right, refused or wrong, and how."""
    reproducer = ERRATA[name].reproducer
    module, inputs = reproducer.module(), reproducer.inputs()
    try:
        artifact = fxdsl.compile(module, inputs, **reproducer.options(), disable=[name])
    except fxdsl.CompileError as error:
        return "refused", " ".join(str(error).split())
    scheme = reproducer.quantize or (
        "int8" if any(op.is_quantized for op in all_ops(module)) else None
    )
    verdict = fxdsl.judge(artifact, module, [inputs], min_snr=MIN_SNR[scheme])
    repairs = ", ".join(repair["repair"] for repair in artifact.report()["proof"]["repairs"])
    return (
        "right" if verdict.passes else "wrong",
        f"{repairs or 'no repair'}; {verdict.sqnr:.0f} dB",
    )


def main() -> None:
    counts = Counter[str]()
    for name in sys.argv[1:] or ERRATA:
        result, detail = outcome(name)
        counts[result] += 1
        print(f"{name}: {result} ({detail})", flush=True)
    print(", ".join(f"{counts[result]} {result}" for result in ("right", "refused", "wrong")))
    sys.exit(counts["wrong"] > 0)


if __name__ == "__main__":
    main()
