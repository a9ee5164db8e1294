"""The public calls that import a model."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from unibayes.errors import ModelError, suggest
from unibayes.language import Factor, Model, require_model
from unibayes.language.call import Call
from unibayes.language.importers import IMPORTERS, Potential


def from_pymc(pm_model: Any) -> Model:
    """A `pm.Model` or a Bambi model as a `Model`, with its names, dims, coords and present data.

    Every call that takes a `Model` does this by itself. The result has been checked against PyMC's
    own log density; what cannot be imported raises `UnsupportedError`.

    >>> import pymc as pm
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Beta("p", 1, 1), observed=7)
    >>> ub.from_pymc(coin).latent("p").prior
    Beta(1, 1)
    """
    importer = IMPORTERS.get("pymc")
    if not importer.accepts(pm_model):
        kind = type(pm_model)
        raise ModelError(
            f"from_pymc takes a pm.Model or a Bambi model, not a {kind.__module__}.{kind.__name__}."
        )
    return importer.convert(pm_model)


def from_numpyro(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Model:
    """A NumPyro model function and its arguments as a `Model`, in float64.

    If an argument is None and nothing is observed, the sites that nothing depends on are outcomes
    to predict. The result has been checked against NumPyro's own log density; what cannot be
    imported raises `UnsupportedError`.

    >>> import numpyro, numpyro.distributions as nd
    >>> def coin(heads=None):
    ...     numpyro.sample("heads", nd.Binomial(20, numpyro.sample("p", nd.Beta(1, 1))), obs=heads)
    >>> ub.from_numpyro(coin, 7).latent("p").prior
    Beta(1, 1)
    """
    if not callable(function):
        raise ModelError(
            f"from_numpyro takes a model function and then its arguments, not {function!r}."
        )
    model = _from_numpyro(functools.partial(function, *args, **kwargs))
    # `predict` imports it again with rows added, to find statistics of the new rows.
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    return model.with_call(Call.of(function, arguments, _from_numpyro))


def _from_numpyro(source: functools.partial[object]) -> Model:
    return IMPORTERS.get("numpyro").convert(source)


def as_likelihood(model: Model, names: str | Iterable[str]) -> Model:
    """The model with these factors in its likelihood, and its other imported factors in its prior.

    A `pm.Potential` or a `numpyro.factor` may be either. The posterior is the same, but evidence,
    cross-validation and maximum likelihood tell them apart.

    >>> @ub.model
    ... def counts():
    ...     ub.factor("y", dist.Poisson(ub.latent("rate", dist.HalfNormal(5))).log_prob([1, 2]))
    >>> ub.as_likelihood(counts(), "y").factors[0].likelihood
    True
    """
    model, chosen = require_model(model), [names] if isinstance(names, str) else list(names)
    known = [factor.name for factor in model.factors]
    if unknown := [name for name in chosen if name not in known]:
        raise ModelError(
            f"{model.name!r} has no factor {unknown[0]!r}. {suggest(unknown[0], known)}"
        )
    return model.with_sites(
        Factor(x.name, x.dims, x.value, x.name in chosen)
        if isinstance(x, Potential) or (type(x) is Factor and x.name in chosen)
        else x
        for x in model.sites
    )
