"""The models of `field_cases.py`, with default settings, on inputs unseen in calibration."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import fxdsl
from tests.field_cases import CASES, HOW
from tests.support import snr


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_field_case(name):
    how, build = HOW[name], CASES[name]
    (model, inputs), eager = build(), build()[0]
    calls = [inputs, *(build(100 + step)[1] for step in range(how.get("steps", 1) - 1))]
    options = {"target": how["target"], "quantize": how["quantize"]}
    if how["quantize"]:
        options["calibration"] = [build(sample)[1] for sample in range(1, 17)]
    if how.get("may_refuse"):
        with pytest.raises(fxdsl.CompileError, match=r"(?s)field_cases\.py:\d+.*(float16|int32)"):
            fxdsl.compile(model, inputs, **options)
        return
    artifact = fxdsl.compile(model, inputs, **options)
    sides = ([tree_leaves(run(*call)) for call in calls] for run in (eager, artifact.run))
    pairs = list(zip(*([*map(torch.cat, zip(*side))] for side in sides), strict=True))
    if "part" in how:
        pairs.append(tuple(output[how["part"]] for output in pairs[0]))
    assert min(snr(*pair) for pair in pairs) >= how["min_db"]
    assert not artifact.report()["proof"]["repairs"]
