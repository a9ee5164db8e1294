"""Simulated data for other libraries' models, and how an import is compared with its source."""

import numpy as np

from unibayes import graph
from unibayes.density import Starts, log_joint
from unibayes.density.unconstrained import Coordinates

_rng = np.random.default_rng(7)
N, GROUPS = 12, 4
x, z = _rng.normal(size=(2, N))
X = _rng.normal(size=(N, 3))
group = np.arange(N) % GROUPS
y = 0.5 + x + _rng.normal(size=N)
Y = _rng.normal(size=(N, 3))
positive = _rng.gamma(2, size=N)
unit = _rng.beta(2, 2, size=N)
counts = np.array([0, 2, 1, 0, 5, 3, 0, 1, 4, 2, 0, 7])
binary = (y > 0.5).astype(int)
levels = np.arange(N) % 3
table = _rng.multinomial(9, [0.2, 0.3, 0.5], size=N)
gappy = np.where(np.arange(N) % 5 == 2, np.nan, y)
times = np.linspace(0, 3, N)
RING = np.roll(np.eye(GROUPS, dtype=int), 1, 0) + np.roll(np.eye(GROUPS, dtype=int), -1, 0)


def assert_same_density(model, source, *, inputs=None, extra=0.0, constant=0.0, tolerance=1e-8):
    """`source(values)` gives a log density, and its gradient in each of the real `values`.

    `inputs` are those values, by name, in terms of the model's latents. The model's log joint must
    be the source's plus `extra` and `constant`, which is any one number if it is None. Gradients
    are compared in unconstrained coordinates, since they may differ off a constraint.
    """
    inputs = inputs or {latent.name: latent.value for latent in model.latents}
    blocks = [Coordinates.of(latent) for latent in model.latents if not latent.is_discrete]
    points = Starts(model).draw(np.random.default_rng(5).spawn(2))
    ours = log_joint(model) - extra
    for i in range(2):
        point = {latent.value: points[latent.name][i] for latent in model.latents}
        total, *values = graph.evaluate([ours, *inputs.values()], point)
        expected, slopes = source(dict(zip(inputs, values, strict=True)))
        constant = total - expected if constant is None else constant
        assert np.isfinite(expected)
        np.testing.assert_allclose(total, expected + constant, rtol=tolerance, atol=tolerance)

        pair = [ours, sum((inputs[name] * slope).sum() for name, slope in slopes.items())]
        for block in reversed(blocks):
            pair = graph.substitute(pair, {block.latent.value: block.value})
        free = [block.free for block in blocks]
        point |= zip(free, graph.evaluate([block.inverse for block in blocks], point), strict=True)
        found, wanted = (graph.evaluate(graph.gradient(f, free), point) for f in pair)
        for block, a, b in zip(blocks, found, wanted, strict=True):
            np.testing.assert_allclose(
                a, b, rtol=tolerance, atol=tolerance, err_msg=block.latent.name
            )
