import pytest


@pytest.fixture(scope="session")
def llama():
    """The zoo's llama as IR, and its inputs. Clone the module before changing it."""
    import fxdsl
    from benchmarks.zoo import ZOO
    from tests.support import export

    model, inputs = ZOO["llama"]()
    return fxdsl.import_program(export(model, inputs)), [x.numpy() for x in inputs]
