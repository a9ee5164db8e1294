"""Leave in a loop over scalars only what must wait for the step before.

Buys: the rest runs in vector loops, before it or after. That is most of a step: the densities, the
replay of the forward pass, and the sums of derivatives. Lags of the data need no loop at all.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.loops import item

Exprs = list[Expr]
Table = dict[Expr, Expr]
_MOST_COLUMNS = 48  # Past this, storing them costs more than vectors save.
_STEPWISE = graph.LOGICAL | {"floor"}


@dataclass
class Recurrence:
    """A loop whose step is a graph of elementwise operations on scalars."""

    firsts: Table
    updates: Table
    outside: Table
    """The scalar, or the column with a value for each step, that a node of the step stands for."""
    length: int
    reverse: bool

    def solve(self, kept: Exprs, recorded: Exprs) -> tuple[Table, Table]:
        """The last values of some carries, and the columns of some nodes."""
        self._drop_unused(kept + recorded)
        lasts, terms = self._take_lags(), self._take_sums(recorded)
        recorded = [*recorded, *terms.values()]
        lasts |= self._run(recorded)
        columns = dict(zip(recorded, self._columns(recorded), strict=True))
        lasts |= {x: self.firsts[x] + columns[term].sum() for x, term in terms.items()}
        return lasts, columns

    def _drop_unused(self, needed: Exprs) -> None:
        live: set[Expr] = set()
        while reached := graph.topological(needed, stop=live):
            live.update(reached)
            needed = [self.updates[x] for x in reached if x in self.updates]
        self.updates = {x: update for x, update in self.updates.items() if x in live}

    def _take_lags(self) -> Table:
        """A carry whose update needs no carry is a column, moved by one step."""
        lasts: Table = {}
        while True:
            waiting = self._waiting(list(self.updates.values()))
            if not (lags := [x for x, update in self.updates.items() if update not in waiting]):
                return lasts
            for x, column in zip(lags, self._columns([*map(self.updates.pop, lags)]), strict=True):
                first = self.firsts[x][None]
                parts = [column[1:], first] if self.reverse else [first, column[:-1]]
                self.outside[x] = graph.concatenate(parts, 0)
                lasts[x] = column[0 if self.reverse else -1]

    def _take_sums(self, recorded: Exprs) -> Table:
        """The carries that only add something up, each with that term."""
        order = graph.topological([*self.updates.values(), *recorded])
        uses = Counter([*self.updates.values(), *recorded, *(x for y in order for x in y.args)])
        terms = {}
        for x, update in self.updates.items():
            path = graph.depends_on(order, [x]) if uses[x] == 1 else set()
            adds = (y.op == "add" or (y.op == "subtract" and y.args[0] in path) for y in path - {x})
            if update in path and all(uses[y] == 1 for y in path) and all(adds):
                (terms[x],) = graph.substitute([update], {x: graph.constant(0.0)})
        self.updates = {x: update for x, update in self.updates.items() if x not in terms}
        return terms

    def _run(self, recorded: Exprs) -> Table:
        """Make the scan, whose columns join `outside`, and give its last carries."""
        carries, updates = list(self.updates), list(self.updates.values())
        if not carries:
            return {}
        order, waiting = graph.topological(updates + recorded), self._waiting(updates + recorded)
        inside = waiting.intersection([*carries, *graph.topological(updates)])
        # A division stays with a floor or a comparison that reads it, where it is kept exact.
        inside |= {x for y in inside if y.op in _STEPWISE for x in y.args if x.op == "divide"}
        loaded = _operands([x for x in order if x in inside], inside)
        stored = _operands([x for x in order if x not in inside], set(order) - inside, recorded)
        varying = graph.depends_on(order, [x for x, value in self.outside.items() if value.shape])
        if len(stored) + len(varying.intersection(loaded)) > _MOST_COLUMNS:
            loaded = [x for x in order if x in self.outside]
            stored = [x for x in dict.fromkeys(recorded) if x in waiting]
        operands = dict(zip(loaded, self._outside(loaded), strict=True))
        rows = [x for x, value in operands.items() if value.shape]
        outputs = [x for x in stored if x not in self.updates]

        def step(now: Exprs, values: Exprs) -> tuple[Exprs, Exprs]:
            given = operands | dict(zip(carries + rows, now + values, strict=True))
            body = graph.substitute(updates + outputs, given)
            return body[: len(now)], body[len(now) :]

        firsts, columns = [self.firsts[x] for x in carries], [operands[x] for x in rows]
        lasts, _ = graph.scan(step, firsts, columns, self.length, self.reverse)
        for position, x in enumerate(outputs + carries, len(carries)):
            self.outside[x] = item(lasts[0].args[0], position)
        return dict(zip(carries, lasts, strict=True))

    def _waiting(self, nodes: Exprs) -> set[Expr]:
        return graph.depends_on(graph.topological(nodes), self.updates)

    def _outside(self, nodes: Exprs) -> Exprs:
        for node in graph.topological(nodes, stop=self.outside):
            args = [self.outside[x] for x in node.args]
            self.outside[node] = graph.apply(node.op, *args) if args else node
        return [self.outside[x] for x in nodes]

    def _columns(self, nodes: Exprs) -> Exprs:
        return [graph.broadcast(x, (self.length,)) for x in self._outside(nodes)]


def _operands(users: Exprs, inner: set[Expr], more: Sequence[Expr] = ()) -> Exprs:
    """What some nodes take from outside `inner`."""
    taken = dict.fromkeys([*(x for user in users for x in user.args), *more])
    return [x for x in taken if x not in inner]
