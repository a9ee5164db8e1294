"""Adaptive Gauss-Hermite quadrature, for effects that fall into small independent groups.

With û the mode of a group's share h of the log joint, L Lᵀ minus its Hessian, and (z, w) a product
rule for the standard normal, Laplace's value of the group's integral is multiplied by

    Σₖ wₖ exp(h(û + L⁻ᵀ zₖ) - h(û) + |zₖ|² / 2)

(Liu and Pierce 1994; Pinheiro and Bates 1995). One node is Laplace's method.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from unibayes import graph
from unibayes.algorithms.likelihood.joint import Joint
from unibayes.algorithms.likelihood.sparse_jacobian import sparse_jacobians
from unibayes.engine.compiler import native_compiler
from unibayes.graph import Expr
from unibayes.passes.conjugacy.elements import NONE, filled, fixed

MOST_WIDTH = 4
LEAST_WEIGHT = 1e-40
NUMBERS_AT_ONCE = 2**18


class Groups:
    """The sets of effects that no term joins, each with its share of the log joint."""

    def __init__(self, joint: Joint, group: np.ndarray, shares: Expr) -> None:
        self.joint, self.group, self.count = joint, group, len(shares)
        order = np.argsort(group, kind="stable")
        self.slot = (np.arange(len(group)) - group[order].searchsorted(group[order]))[
            order.argsort()
        ]
        """The position of each effect within its group."""
        self.width = int(self.slot.max()) + 1
        weights, program = graph.variable("weights", shares.shape), native_compiler().program
        self.shares = program(joint.inputs, [shares])
        self.slopes = program(
            [*joint.inputs, weights], graph.pullback([(shares, weights)], joint.inputs)
        )

    @classmethod
    def of(cls, joint: Joint) -> "Groups | None":
        """None if a group is too wide for quadrature, as crossed effects are."""
        from scipy.sparse import coo_array, csgraph

        links = (np.ones(len(joint.rows)), (joint.rows, joint.columns))
        count, group = csgraph.connected_components(coo_array(links, (joint.pattern.size,) * 2))
        if np.bincount(group).max() > MOST_WIDTH:
            return None
        shares = filled(0.0, (count + 1,))
        for term in _summands(joint.log_density, joint.effects):
            if (owners := _owners(term, joint.effects, group)) is None:
                return None
            shares = shares + graph.scatter(term.ravel(), fixed(owners + 1), count + 1)
        return cls(joint, group, shares[1:])


class Rule:
    """The correction to Laplace's method, with so many `nodes` along each axis of a group."""

    def __init__(self, groups: Groups, nodes: int) -> None:
        from scipy.special import roots_hermitenorm

        self.groups, self.nodes = groups, nodes
        z, weights = roots_hermitenorm(nodes)
        grid = np.array(list(itertools.product(range(nodes), repeat=groups.width)))
        weights = (weights / weights.sum())[grid].prod(1)
        self._z, weights = z[grid][weights > LEAST_WEIGHT], weights[weights > LEAST_WEIGHT]
        self._log_weights = np.log(weights) + (self._z**2).sum(1) / 2
        joint = groups.joint
        self._places = groups.group[joint.rows], groups.slot[joint.rows], groups.slot[joint.columns]
        self._kept: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def correction(self, x: np.ndarray, entries: np.ndarray) -> float:
        """The sum of its log over the groups, at the mode `x`. `entries` are those of H."""
        roots, shares = self._roots(entries), self.groups.shares
        logs = np.vstack([shares(points) for _, points in self._points(x, roots)])
        logs = np.where(logs < np.inf, logs, -np.inf) + self._log_weights[:, None]
        top = logs.max(0)
        masses = np.exp(logs - top)
        self._kept = x, roots, masses / masses.sum(0)
        return float((np.log(masses.sum(0)) + top - shares(x)).sum())

    def slopes(self, x: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of `correction` in the point and the entries, which both move the nodes."""
        if self._kept is None or self._kept[0] is not x:
            self.correction(x, entries)
        assert self._kept is not None
        (_, roots, masses), groups = self._kept, self.groups
        in_point = -groups.slopes(np.concatenate([x, np.ones(groups.count)]))
        moments = np.zeros(roots.shape)  # Σ g zᵀ, where g is the weighted gradient at a node.
        for part, points in self._points(x, roots):
            # A node too far out to count may have overflowed, and 0 times that is not 0.
            is_idle = masses[part][:, groups.group] < LEAST_WEIGHT
            np.copyto(points[:, groups.joint.outer :], x[groups.joint.outer :], where=is_idle)
            slopes = groups.slopes(np.hstack([points, masses[part]]))
            in_point += slopes.sum(0)
            moments[groups.group, groups.slot] += slopes[:, groups.joint.outer :].T @ self._z[part]
        # The derivative of a Cholesky factor (Murray 2016).
        half_diagonal = np.tri(groups.width) - np.eye(groups.width) / 2
        in_matrix = -roots @ (moments.mT @ roots * half_diagonal) @ roots.mT
        both = (in_matrix + in_matrix.mT)[self._places]
        return in_point, np.where(groups.joint.is_diagonal, both / 2, both)

    def _roots(self, entries: np.ndarray) -> np.ndarray:
        """L⁻ᵀ for each group. A narrow group is filled up with standard normals."""
        (group, i, j), width = self._places, self.groups.width
        blocks = np.tile(np.eye(width), (self.groups.count, 1, 1))
        blocks[group, i, j] = blocks[group, j, i] = entries
        if width == 1:
            return blocks**-0.5
        try:
            return np.linalg.inv(np.linalg.cholesky(blocks)).mT
        except np.linalg.LinAlgError:  # Positive definite only to within rounding.
            return np.full(blocks.shape, np.nan)

    def _points(self, x: np.ndarray, roots: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """A few nodes at a time, with every group at its own version of each."""
        groups, count = self.groups, max(1, NUMBERS_AT_ONCE // len(x))
        reach = roots[groups.group, groups.slot].T
        for start in range(0, len(self._z), count):
            part = slice(start, start + count)
            points = np.tile(x, (len(self._z[part]), 1))
            points[:, groups.joint.outer :] += self._z[part] @ reach
            yield part, points


def reach_of(nodes: int) -> float:
    """How many standard deviations from the mode a rule's last node that counts lies."""
    from scipy.special import roots_hermitenorm

    z, weights = roots_hermitenorm(nodes)
    return float(z[weights > LEAST_WEIGHT].max())


def _summands(total: Expr, effects: list[Expr]) -> Iterator[Expr]:
    """Arrays whose elements add up to the part of a scalar that depends on the effects."""
    live = graph.depends_on(graph.topological([total]), effects)
    stack = [(total, graph.constant(1.0))]
    while stack:
        node, weight = stack.pop()
        varying = [arg for arg in node.args if arg in live]
        if node not in live:
            continue
        if node.op in ("sum", "reshape") and (node.size == 1 or node.args[0].op == "sum"):
            stack.append((node.args[0], weight))
        elif node.size == 1 and node.op in ("add", "subtract", "negative"):
            signs = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}[node.op]
            stack += [(arg, sign * weight) for arg, sign in zip(node.args, signs, strict=True)]
        elif node.size == 1 and node.op in ("multiply", "times") and len(varying) == 1:
            (other,) = (arg for arg in node.args if arg not in live)
            stack.append((varying[0], weight * other.reshape(())))
        else:
            yield node * weight


def _owners(term: Expr, effects: list[Expr], group: np.ndarray) -> np.ndarray | None:
    """The group that each element of a term depends on; None if one depends on several."""
    owners, start = np.full(term.size, NONE), 0
    for effect in effects:
        ((rows, columns, _),) = sparse_jacobians([term], effect, with_steps=True)
        own, start = group[start + columns], start + effect.size
        owners[rows] = np.where(owners[rows] == NONE, own, owners[rows])
        if (owners[rows] != own).any():
            return None
    return owners
