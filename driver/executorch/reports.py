"""What the compiles of a model's parts have proven, as one report."""

from collections.abc import Mapping
from typing import Any

from fxdsl.driver.artifact import Artifact


def merged_proof(parts: Mapping[str, Artifact]) -> dict[str, Any]:
    """In the form of a whole model's proof, where each part stands for a method."""
    proofs = {label: part.details["proof"] for label, part in parts.items()}
    notes = (note for proof in proofs.values() for note in proof["unproven"])
    return {
        "methods": {label: m for label, proof in proofs.items() for m in proof["methods"].values()},
        "repairs": [repair for proof in proofs.values() for repair in proof["repairs"]],
        "unproven": list(dict.fromkeys(notes)),
        **({"min_snr": min(proof["min_snr"] for proof in proofs.values())} if proofs else {}),
    }
