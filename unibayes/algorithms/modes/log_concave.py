"""Prove that a posterior has one mode, as that of a generalised linear model has."""

from unibayes import dist, graph
from unibayes.cache import per_model
from unibayes.graph import Expr
from unibayes.language import Model

# Each family is log-concave in these parameters, and a continuous one in its value with them.
_CONCAVE_IN: dict[type, set[str]] = {
    dist.Bernoulli: {"logits", "probits"},
    dist.Binomial: {"logits"},
    dist.Categorical: {"logits"},
    dist.Flat: set(),
    dist.Laplace: {"loc"},
    dist.Logistic: {"loc"},
    dist.Normal: {"loc"},
    dist.Poisson: {"log_rate"},
}
_LINEAR = {"add", "broadcast", "concatenate", "negative", "reshape", "slice", "subtract", "sum"}


@per_model
def is_log_concave(model: Model) -> bool:
    """True only if every term is a concave function of affine ones. False proves nothing."""
    if model.factors or any(x.is_discrete for x in model.latents):
        return False
    # The chance of a range of categories is a sum of exponentials.
    if any(
        x.upper is not None and type(x.distribution) is dist.Categorical for x in model.observed
    ):
        return False
    arguments: list[Expr] = []
    for law in [x.prior for x in model.latents] + [x.distribution for x in model.observed]:
        unknown = {key: x for key, x in law.parameters.items() if _is_unknown(x)}
        if type(law) not in _CONCAVE_IN or not unknown.keys() <= _CONCAVE_IN[type(law)]:
            return False
        arguments += unknown.values()
    return all(map(_is_affine, graph.topological(arguments)))


def _is_unknown(x: object) -> bool:
    return isinstance(x, Expr) and not x.is_known


def _is_affine(node: Expr) -> bool:
    """In its operands."""
    unknown = list(map(_is_unknown, node.args))
    if node.op in ("matmul", "multiply"):
        return not all(unknown)
    if node.op in ("divide", "scatter", "take", "transpose"):
        return not any(unknown[1:])
    return node.op in _LINEAR or not any(unknown)
