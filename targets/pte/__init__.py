"""ExecuTorch's program files: writing them, reading them, and the forms that devices take."""

from fxdsl.targets.pte.methods import Call, Delegate, Method, Port, Update
from fxdsl.targets.pte.writer import write_pte

__all__ = ["Call", "Delegate", "Method", "Port", "Update", "write_pte"]
