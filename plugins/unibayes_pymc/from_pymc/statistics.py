"""Find the data of which an outcome takes a statistic, which `pm.set_data` would change."""

from typing import Any

from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from unibayes_pymc.from_pymc.reader import nodes_before


def pooled_data(source: Any) -> set[Variable]:
    """The data whose rows are summed, or give a maximum, on the way to an outcome."""
    latents = set(source.free_RVs)
    rows = {x: {x} for x in source.data_vars if x.ndim}
    unknown, pooled = set(latents), set()
    for node in nodes_before(source.observed_RVs, latents):
        op, held = node.op, set().union(*(rows.get(x, ()) for x in node.inputs))
        if unknown.intersection(node.inputs):
            unknown.update(node.outputs)
        elif isinstance(op, CAReduce) and (op.axis is None or 0 in op.axis):
            pooled |= set() if node.outputs[0].dtype == "bool" else held  # That is a check.
        elif isinstance(op, Elemwise | CAReduce) or (
            isinstance(op, DimShuffle) and list(op.new_order[:1]) == [0]
        ):
            rows.update(dict.fromkeys(node.outputs, held))
    return pooled
