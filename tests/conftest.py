import pytest


@pytest.fixture(autouse=True)
def seeded(request):
    """Seeds torch for the tests that use it, on one thread, since tests run side by side."""
    if (torch := getattr(request.module, "torch", None)) is not None:
        torch.set_num_threads(1)
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def llama():
    """The zoo's llama as IR, and its inputs. Clone the module before changing it."""
    import fxdsl
    from benchmarks.zoo import ZOO
    from tests.support import export

    model, inputs = ZOO["llama"]()
    return fxdsl.import_program(export(model, inputs)), [x.numpy() for x in inputs]
