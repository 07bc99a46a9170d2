"""A pass in a package. After `pip install examples/plugin`: `fxdsl-opt -p 'op-budget{most=99}'`."""

from fxdsl import CompileError
from fxdsl.dialects.function import all_ops
from fxdsl.lowering.passes import define_pass


@define_pass("op-budget")
def op_budget(module, most: int = 1000):
    """Refuses a module with more than `most` ops, not counting constants."""
    ops = [op for op in all_ops(module) if not op.kind.is_constant]
    if len(ops) > most:
        raise CompileError(f"{len(ops)} ops are over the budget of {most}", ops[most].source)
