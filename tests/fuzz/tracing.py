"""Recording eager PyTorch calls as an exported program, in a fraction of torch.export's time."""

import operator

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import (
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class Tracer(TorchDispatchMode):
    """Under inference mode it sees whole ops such as `linear`; otherwise their ATen parts."""

    def __init__(self):
        super().__init__()
        self.graph, self.nodes = torch.fx.Graph(), {}
        self.inputs, self.weights, self.computed = {}, {}, []
        self.meta = {}

    def placeholder(self, tensor, is_input):
        with self.graph.inserting_before(None):
            node = self.graph.placeholder(f"{'x' if is_input else 'w'}{len(self.graph.nodes)}")
        (self.inputs if is_input else self.weights)[node] = tensor
        self._bind(node, tensor)
        return node

    def node_of(self, tensor):
        known = self.nodes.get(id(tensor))
        return known or self.placeholder(tensor, is_input=False)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op._schema.is_mutable and op.overloadpacket is not torch.ops.aten.mul_:
            raise ValueError("only torch.export can trace writes to views and changes of shape")
        result = op(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(torch.Tensor, self.node_of, (args, kwargs or {}))
        self._bind(self.graph.call_function(op, args, kwargs), result)
        return result

    def _bind(self, node, result):
        node.meta.update(self.meta, val=result)
        if isinstance(result, torch.Tensor):
            self.nodes[id(result)] = node
            self.computed.append(result)
        elif isinstance(result, list | tuple):
            for index, item in enumerate(result):
                self._bind(self.graph.call_function(operator.getitem, (node, index)), item)

    def program(self, outputs):
        """The program that gives `outputs`, and the inputs that it was traced with."""
        returned = self.graph.output(tuple(map(self.node_of, outputs))).args[0]
        for node in reversed(self.graph.nodes):
            if not node.users and node.op != "output":
                self.graph.erase_node(node)
        placeholders = self.graph.find_nodes(op="placeholder")
        signature = ExportGraphSignature(
            [self._spec(node) for node in placeholders],
            [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(n.name), None) for n in returned],
        )
        weights = {node.name: self.weights[node] for node in placeholders if node in self.weights}
        program = Traced({}, self.graph, signature, weights, {}, [])
        return program, [self.inputs[node] for node in placeholders if node in self.inputs]

    def _spec(self, node):
        if node in self.inputs:
            return InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None)
        return InputSpec(InputKind.BUFFER, TensorArgument(node.name), node.name, persistent=True)


class Traced(ExportedProgram):
    def _validate(self):
        """PyTorch's verifier wants fake tensors, and this graph has run on real ones."""
