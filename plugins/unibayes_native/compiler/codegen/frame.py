"""Where each node's value is, while one graph is emitted."""

from collections.abc import Mapping

from unibayes.graph import Expr
from unibayes_native.compiler.codegen.ir import Value
from unibayes_native.compiler.codegen.memory import Memory, View
from unibayes_native.compiler.codegen.nests import copy
from unibayes_native.compiler.codegen.operations import as_real

Place = View | Value
"""An array in memory, or a register whose one number fills the whole array."""


class Frame:
    def __init__(
        self, memory: Memory, inputs: Mapping[Expr, Place], targets: Mapping[Expr, View]
    ) -> None:
        self.memory = memory
        self.places = dict(inputs)
        self._targets = targets

    def allocate(self, node: Expr) -> View:
        """Dense room for a node's value: where it has to end up, if it is an output."""
        view = self.places[node] = self._targets.get(node) or self.memory.scratch(node.shape)
        return view

    def scalar(self, node: Expr) -> Value:
        place = self.places[node]
        return place if isinstance(place, Value) else self.memory.pointer(place).load()

    def view(self, node: Expr) -> View:
        place = self.places[node]
        if isinstance(place, View):
            return place
        element = self.memory.scratch(())
        self.memory.pointer(element).store(as_real(place))
        return element.broadcast(node.shape)

    def dense(self, node: Expr) -> View:
        view = self.view(node)
        if not view.is_dense:
            copy(self.memory, view, view := self.memory.scratch(node.shape))
        return view

    def write(self, node: Expr, target: View) -> None:
        place = self.places[node]
        if place is not target:
            copy(self.memory, as_real(place) if isinstance(place, Value) else place, target)
