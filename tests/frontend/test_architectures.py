"""Stock models that the compiler was not built around, whole and right on every target."""

import pytest

from tests.frontend.architectures import ARCHITECTURES, build
from tests.support import assert_on_target, canonical

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_on_the_interpreter(name):
    canonical(*build(name), decibels=80)


@pytest.mark.parametrize("target", ["tosa", "qnn"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_on_target(name, target):
    assert_on_target(target, *build(name))
