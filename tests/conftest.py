import pytest


@pytest.fixture(autouse=True)
def seeded(request):
    """Seeds torch for the tests that use it, on one thread, since tests run side by side."""
    if (torch := getattr(request.module, "torch", None)) is not None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
