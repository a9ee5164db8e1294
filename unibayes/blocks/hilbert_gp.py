"""A Gaussian process in linear time (Solin and Särkkä 2020; Riutort-Mayol and others 2023).

In a box [-L, L] around the data, a stationary kernel with spectral density S is nearly

    Σ S(ω[j]) φ[j](x) φ[j](x'),    φ[j](x) = sin(ω[j] (x + L)) / √L,    ω[j] = π j / 2L,

so f = Σ w[j] φ[j] with w[j] ~ Normal(0, √S(ω[j])). The approximation holds for lengthscales that
are short beside the margin of the box, and long beside the finest sine. The default prior keeps
to those.
"""

import functools
import math
from typing import Any

import numpy as np

from unibayes import math as m
from unibayes.blocks import declaring
from unibayes.blocks.declaring import counted_dim, declare, fitted, named, sd_prior
from unibayes.blocks.splines import weighted_sum
from unibayes.dist import Distribution, LogNormal
from unibayes.errors import DataError, ModelError
from unibayes.graph import Expr, Value
from unibayes.graph.arrays import locate
from unibayes.language import index
from unibayes.limits import require_memory

_DEFAULT_SIZES = {1: 60, 2: 16, 3: 8}
_BOXES = {1: 3.0, 2: 2.0, 3: 1.5}
"""L, in half-ranges of the data."""
_LEAST_SD = 1e-8
"""Of a weight, beside the amplitude: the squared exponential's would underflow."""


def gp(
    name: str,
    x: Value,
    *,
    nu: float = 2.5,
    k: int | None = None,
    box: float | None = None,
    by: Any = None,
    centred: bool = True,
    scale: float = 1.0,
    amplitude: Distribution | None = None,
    lengthscale: Distribution | None = None,
) -> Expr:
    """An approximate Gaussian process of one to three predictors.

    It declares `<name>_amplitude`, `<name>_lengthscale` (one for each predictor, in its units) and
    `<name>_weight`. New rows may lie halfway from the fitted ones to the edge of the box.

    Args:
        name: what the function is called.
        x: a column, or several in a tuple or a table.
        nu: the smoothness of the Matérn kernel; `np.inf` gives the squared exponential.
        k: how many basis functions for each predictor: by default 60, 16 or 8.
        box: the width of the box over that of the data: by default 3, 2 or 1.5.
        by: a label for each row. Each label gets its own function, and they share the kernel.
        centred: takes out its average over the fitted rows, which the data could not tell from
            an intercept. Pass False if the model has none.
        scale: the rough size of the function.
        amplitude: the prior of its standard deviation.
        lengthscale: the prior of the lengthscales.

    >>> @ub.model
    ... def profile(depth, salt):
    ...     ub.observe("salt", dist.Normal(35 + ub.blocks.gp("f", depth), 0.1), salt)
    >>> [x.name for x in profile([0, 10, 20], [34.2, 34.9, 35.1]).latents]
    ['f_amplitude', 'f_lengthscale', 'f_weight']
    """
    inputs = declaring.as_inputs(x, name)
    d = inputs.shape[1]
    if d not in _BOXES:
        raise ModelError(f"{name!r} has {d} inputs, but takes three at most. See ub.kernels.")
    k = declaring.require_count(_DEFAULT_SIZES[d] if k is None else k, 4, "`k`")
    box = _BOXES[d] if box is None else box
    if not (1 < box < math.inf and nu > 0):
        raise ModelError(f"{name!r} needs a `box` above 1 and a positive `nu`, not {box} and {nu}.")
    require_memory(len(inputs) * k**d, f"the basis of {name!r}", "Lower `k`.")
    low, high = fitted(f"{name}_range", [inputs.min(0), inputs.max(0)])
    half = np.where(high > low, high - low, 2.0) / 2
    points = (inputs - (low + high) / 2) / half
    if (is_far := np.abs(points) > (1 + box) / 2).any():
        element, where = locate(is_far.any(1))
        raise DataError(
            f"The input of {name!r} is {inputs[element].squeeze()}{where}, too far from the fitted "
            f"range {low.squeeze()} to {high.squeeze()}. Fit it with a larger `box` and `k`."
        )

    frequencies = np.pi * np.arange(1, k + 1) / (2 * box)
    sines = np.sin(frequencies * (points.T[..., None] + box)) / math.sqrt(box)
    basis = functools.reduce(lambda a, b: (a[..., None] * b[:, None]).reshape(len(a), -1), sines)
    if centred:
        basis = basis - fitted(f"{name}_averages", basis.mean(0))
    grid = np.stack(np.meshgrid(*[frequencies] * d, indexing="ij"), -1).reshape(-1, d)

    size = declare(f"{name}_amplitude", amplitude, sd_prior(scale))
    dims = None if d == 1 else counted_dim(f"{name}_input", d)
    default = _lengthscale_prior(half if d > 1 else half[0], k, box)
    lengths = declare(f"{name}_lengthscale", lengthscale, default, dims=dims)
    sd = size * (m.exp(_log_spectrum(grid, lengths / half, nu) / 2) + _LEAST_SD)
    codes = None if by is None else index(f"{name}_by", by)
    return weighted_sum(name, named(basis, f"{name}_basis", x), sd, codes)


def _lengthscale_prior(half: Value, k: int, box: float) -> Distribution:
    """Nineteen times in twenty between the bounds that Riutort-Mayol and others give."""
    shortest, longest = 1.75 * box / k, box / 3.2
    width = max(math.log(longest / shortest) / 4, 0.4)
    return LogNormal(np.log(half * math.sqrt(shortest * longest)), width)


def _log_spectrum(frequencies: np.ndarray, lengths: Expr, nu: float) -> Expr:
    """log S for a kernel of amplitude 1 (Rasmussen and Williams 2006, equation 4.15)."""
    d = frequencies.shape[1]
    squares = named(frequencies**2, "frequencies²") @ lengths**2
    volume = m.sum(m.log(lengths))
    if nu == math.inf:
        return volume + d / 2 * math.log(2 * math.pi) - squares / 2
    constant = d / 2 * math.log(2 * math.pi / nu) + math.lgamma(nu + d / 2) - math.lgamma(nu)
    return volume + constant - (nu + d / 2) * m.log1p(squares / (2 * nu))
