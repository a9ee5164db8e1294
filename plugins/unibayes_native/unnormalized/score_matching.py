"""Score matching (Hyvärinen 2005), with weights for a bounded support.

With ψ the gradient of log f in x, it minimises the data's mean of

    Σ_i h_i (∂ψ_i/∂x_i + ψ_i² / 2) + h_i' ψ_i.

Integration by parts makes that the h-weighted squared distance from ψ to the data's own score, up
to a constant, if h ψ f vanishes at the ends of the support. On the whole line h = 1. A bound
multiplies h by (t / (t + s))², where t is the distance to it and s the median of t. That is the t²
of Hyvärinen (2007) near the bound, and is bounded far from it, as Yu, Drton and Shojaie (2019)
advise.
"""

import numpy as np

from unibayes import graph
from unibayes.algorithms.unnormalized_sample import Sample
from unibayes.dist.energies.energy import Form
from unibayes.engine import Context, Draws
from unibayes.engine.requests import ScoreMatching
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, as_expr
from unibayes.graph.vectorize import vectorize
from unibayes.language import Model
from unibayes.limits import require_memory
from unibayes_native.unnormalized.m_estimation import Estimate, maximize, stand_in
from unibayes_native.unnormalized.samples import any_point, samples_of

_NEARBY, _FAR = 4.0, 1e6
_DEPTH = 7.0
_CLEARANCE = 4.0
_PAIRS = 256
_BISECTIONS = 64
_MOST_JUMP = 1e-4


def run(model: Model, request: ScoreMatching, context: Context) -> Draws:
    context.require_no_executor(request.name)
    samples = samples_of(model)
    problem = stand_in(model, {sample.name: -_losses(sample) for sample in samples})
    found = maximize(problem, request.restarts, context)
    point = {x.value: found.values[x.name] for x in model.latents}
    for sample in samples:
        _require_smooth(sample, point, reach=1.0)
        # The data cannot cross a step down to no density, though the model has mass beside it.
        _require_smooth(sample, point, reach=_NEARBY, depth=_DEPTH)
        # A search that ends badly may have hidden a corner, beyond the data or by flattening it.
        if found.faults:
            _require_smooth(sample, point, reach=_FAR)
            _require_smooth(sample, any_point(model), reach=1.0)
    estimate = Estimate.at_mode(problem, found, "objective of score matching")
    return estimate.as_draws(model, found.attrs, found.trace_group(model))


def _losses(sample: Sample) -> Expr:
    """The objective's term for each row."""
    form, elements = sample.form, sample.form.space.elements
    require_memory(
        4 * sample.x.size * elements,
        f"the second derivatives of {sample.name!r}",
        "Use ContrastiveDivergence, or fewer rows.",
    )
    (score,) = graph.gradient(form.log_f, [form.x])
    # Members are independent, so one pass gives an element's second derivative in them all.
    direction = graph.variable("direction", form.x.shape[form.log_f.ndim :])
    (bend,) = graph.pullback([(score, graph.broadcast(direction, score.shape))], [form.x])
    along = (bend * direction).reshape(form.members, elements).sum(-1)
    axes = as_expr(np.eye(elements).reshape(elements, *direction.shape))
    (bends,) = vectorize([along], {direction: axes}, elements)
    _, psi, bends = form.at(as_expr(sample.x), [score.reshape(form.members, elements), bends.T])
    h, h_slope = _weights(sample)
    losses = graph.times(h, bends + psi * psi / 2) + graph.times(h_slope, psi)
    # One factor for all elements leaves the minimum where it is, and takes away the data's units.
    variances = sample.rows.var(0)
    unit = 1 / np.mean(1 / variances[variances > 0]) if variances.any() else 1.0
    return sample.by_row(unit * losses.sum(-1))


def _weights(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """h and h' at the data."""
    space, h, h_slope = sample.form.space, np.ones(()), np.zeros(())
    for bound, side in ((space.lower, 1), (space.upper, -1)):
        if (is_finite := np.isfinite(bound)).any():
            t = np.where(is_finite, side * (sample.x - bound), 1)
            s = np.array([np.median(c[c > 0]) if c.any() else 1 for c in t[sample.is_seen].T])
            factor = np.where(is_finite, (t / (t + s)) ** 2, 1)
            slope = is_finite * side * 2 * t * s / (t + s) ** 3
            h, h_slope = h * factor, h_slope * factor + h * slope
    return h, h_slope


def _require_smooth(
    sample: Sample, point: dict[Expr, np.ndarray], reach: float, depth: float = np.inf
) -> None:
    """Refuse a jump in log f or in ψ, whose spike in the second derivative the objective misses.

    Where two rows take different branches of `abs`, `where` and their like, the place between them
    at which the branch changes is found by bisection, and its two sides are compared. The
    second row of each pair is first taken `reach` times as far off, if the support allows. A jump
    does not count where log f is `depth` below its median over the rows.
    """
    form = sample.form
    (score,) = graph.gradient(form.log_f, [form.x])
    if not (branches := _branches(form, score)):
        return
    near = sample.x[: max(1, _PAIRS // form.members)]
    far = np.random.default_rng(0).choice(sample.rows, near.shape[:2])
    beyond = near + reach * (far - near)
    far = np.where(form.space.is_inside(beyond)[..., None], beyond, far)
    x = graph.variable("x", near.shape)
    log_f, psi, *taken = (v.reshape(*near.shape[:2], -1) for v in form.at(x, [score, *branches]))
    outputs = [graph.concatenate(taken, -1), graph.concatenate([log_f, psi], -1)]
    first, log_densities = graph.evaluate(outputs, point | {x: near})
    for _ in range(_BISECTIONS):
        middle = (near + far) / 2
        is_alike = (graph.evaluate(outputs[:1], point | {x: middle})[0] == first).all(-1)
        near, far = np.where(is_alike[..., None], [middle, far], [near, middle])
    # Bisection can end on the corner itself, where ψ may be no number.
    sides = near + _CLEARANCE * (near - far), far + _CLEARANCE * (far - near)
    before, after = (graph.evaluate(outputs[1:], point | {x: side})[0] for side in sides)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(before) + np.median(np.abs(log_densities), (0, 1))
        has_jump = np.abs(after - before) > _MOST_JUMP * sizes
        is_remote = before[..., 0] < np.median(log_densities[..., 0], 0) - depth
    if has_jump[~is_remote].any():
        raise UnsupportedError(
            f"Score matching needs a smooth density, and that of {sample.name!r} has a corner or "
            "a step, as `abs` and `where` can give. Use ContrastiveDivergence or NCE, and state "
            "any known bound as `lower` or `upper`."
        )


def _branches(form: Form, score: Expr) -> list[Expr]:
    """Values, each with its members first, of which one changes wherever ψ can jump."""
    order = graph.topological([form.log_f, score])
    varying, own = graph.depends_on(order, [form.x]), set(graph.topological([form.log_f]))
    branches = []
    for node in order:
        if node not in varying or node.shape[: form.log_f.ndim] != form.log_f.shape:
            continue
        if node.op in ("less", "less_equal", "floor"):
            branches.append(node)
        elif node.op in ("sqrt", "power") and node in own and node.args[0] in varying:
            # The root of a square has a corner with no branch, where the square turns.
            branches.append(graph.gradient(node.args[0].sum(), [form.x])[0] > 0)
    return branches
