"""Each of QNN's repairs makes HTP right where a workaround is switched off."""

import pytest

from fxdsl.targets.qnn.errata.catalog import ERRATA
from fxdsl.targets.qnn.repairs import REPAIRS
from tests.targets.qnn.test_errata import verdict

# By repair, an erratum that it avoids.
CASES = {
    "deepen-image": "deepen-shallow-image",
    "slice-strides": "slice-shallow-depthwise",
    "separate-pool-axes": "pool-axes-in-turn",
    "select-as-barrier": "scale-before-table",
}


@pytest.mark.parametrize("repair", [rule.name for rule in REPAIRS.rules])
def test_repair_avoids_a_fault(repair):
    step = f"apply-alternative{{name={repair} target=qnn}}"
    found = verdict(
        ERRATA[CASES[repair]].reproducer, [CASES[repair]], before={"lower-to-qnn": step}
    )
    assert found.passes, str(found)
