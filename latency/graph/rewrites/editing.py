"""Look-ups and clean-up that every rewrite needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from latency.graph.ir import Graph, Node, Tensor


class Wiring:
    """Which node makes each tensor, and which nodes read it."""

    def __init__(self, graph: Graph) -> None:
        self.outputs = frozenset(graph.outputs)
        self.producer = {name: node for node in graph.nodes for name in node.outputs}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for name in dict.fromkeys(node.inputs):
                self.readers[name].append(node)

    def only_reader(self, name: str, *ops: str) -> Node | None:
        """The node that is the only use of a tensor. It must be of one of `ops`, if any are given."""
        readers = self.readers[name]
        if len(readers) != 1 or name in self.outputs:
            return None
        return readers[0] if not ops or readers[0].op in ops else None


def replace_nodes(
    graph: Graph, changes: Mapping[str, Iterable[Node]], tensors: Mapping[str, Tensor] | None = None
) -> Graph:
    """`graph` with some nodes, by name, replaced by others, and without what its outputs no longer need."""
    if not changes:
        return graph
    nodes = [new for node in graph.nodes for new in changes.get(node.name, (node,))]
    return remove_dead_nodes(replace(graph, nodes=tuple(nodes), tensors={**graph.tensors, **(tensors or {})}))


def remove_dead_nodes(graph: Graph) -> Graph:
    """`graph` without the nodes and tensors that its outputs do not need."""
    needed, nodes = {*graph.inputs, *graph.outputs}, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs, node.outputs)
            nodes.append(node)
    tensors = {name: tensor for name, tensor in graph.tensors.items() if name in needed}
    return replace(graph, nodes=tuple(reversed(nodes)), tensors=tensors)


def spelling(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The operators that a file has for `nodes`."""
    return tuple(op for node in nodes for op in node.attrs.get("spelling", (node.op,)))
