"""`formula`, which checks what it is given and makes the model function."""

from collections.abc import Callable, Mapping
from typing import Any

from unibayes.blocks.formula.families import FAMILIES
from unibayes.blocks.formula.parsing import Terms, Variable, column, parse
from unibayes.dist import Distribution
from unibayes.errors import ModelError, suggest
from unibayes.language import Model
from unibayes.language.recorder import model

_OTHER_NAMES = {
    "gaussian": "normal",
    "t": "student_t",
    "student": "student_t",
    "cumulative": "ordinal",
    "multinomial": "categorical",
    "logistic": "bernoulli",
    "sigma": "scale",
    "nu": "df",
    "zi": "p_zero",
    "hu": "p_zero",
    "phi": "precision",
}


def formula(
    formula: str,
    family: str = "normal",
    *,
    priors: Mapping[str, Distribution] | None = None,
    trials: str | None = None,
    weights: str | None = None,
    upper: str | None = None,
    **parameters: str,
) -> Callable[..., Model]:
    """A regression in the notation of lme4 and brms, as a model function of one data frame.

    Call it with a table to fit, and with new rows to predict. For a prediction it also takes
    `groups="typical"`, which sets varying effects to 0, or `groups="average"`, which integrates
    over them. A formula is code, and is run; the names and values in a table never are.

    Args:
        formula: such as "y ~ x * f + s(z) + offset(log(t)) + (1 + x | g)".
        family: "normal", "student_t", "lognormal", "gamma", "weibull", "beta", "bernoulli",
            "binomial", "poisson", "negative_binomial", "ordinal" or "categorical". The two for
            counts may begin with "zero_inflated_"; they, "gamma" and "lognormal" with "hurdle_".
        priors: by name, in the place of the defaults that the printed model shows.
        trials: the column with the trials of a binomial outcome.
        weights: a column of frequencies: a row of weight 3 counts as three rows.
        upper: the column of upper bounds of a censored outcome, as in `observe`.
        **parameters: formulas for the family's other parameters, as `scale="~ s(z)"`.

    >>> f = ub.formula("y ~ x", priors={"x": dist.Normal(0, 5)})
    >>> fit = ub.infer(f({"x": [1, 2, 3, 4], "y": [2.9, 5.2, 6.8, 9.1]}), "mle")
    >>> round(fit.posterior["Intercept"].item(), 2), round(fit.posterior["x"].item(), 2)
    (0.95, 2.02)
    """
    from unibayes.blocks.formula.regression import Regression  # It needs pandas, which is slow.

    if not isinstance(family, str) or family not in FAMILIES:
        raise ModelError(f"There is no family {family!r}. {_nearest(family, FAMILIES)}")
    outcome, additions, terms = parse(formula)
    if outcome is None:
        raise ModelError(f"The formula {formula!r} needs an outcome before its `~`.")
    for key, name in {"trials": trials, "weights": weights, "upper": upper}.items():
        if name is not None and (key in additions or not isinstance(name, str)):
            raise ModelError(f"`{key}` must name a column, and be given once: not {name!r}.")
        additions |= {} if name is None else {key: column(name)}
    if outcome.function == "cbind" and len(outcome.arguments) == 2:
        outcome, failures = outcome.arguments
        additions["trials"] = Variable(f"({outcome.code}) + ({failures.code})", False)
    _check_family(family, additions, terms)
    sides = {key: _right_side(key, text, family) for key, text in parameters.items()}
    regression = Regression(outcome, additions, terms, family, sides, _as_priors(priors))

    def declare(data: Any, *, groups: str | Mapping[str, str] = "given") -> None:
        regression(data, groups=groups)

    declare.__name__ = declare.__qualname__ = " ".join(formula.split())
    return model(declare)


def _nearest(name: object, choices: Mapping[str, Any]) -> str:
    known = _OTHER_NAMES.get(str(name))
    return suggest(str(known if known in choices else name), choices)


def _check_family(family: str, additions: Mapping[str, Variable], terms: Terms) -> None:
    kind = FAMILIES[family].kind
    if kind == "successes" and "trials" not in additions:
        raise ModelError(
            "The binomial family needs `trials=`, the name of a column. For outcomes of 0 and 1, "
            "use 'bernoulli'."
        )
    if kind != "successes" and "trials" in additions:
        raise ModelError(f"Trials belong to the family 'binomial', not to {family!r}.")
    if "cens" in additions and "upper" in additions:
        raise ModelError("Give censoring once: by cens() or by `upper=`.")
    if kind in ("binary", "ordinal", "categorical") and additions.keys() & {"cens", "upper"}:
        raise ModelError(f"An outcome of the family {family!r} cannot be censored.")
    if kind == "ordinal" and () not in terms.fixed:
        raise ModelError(
            "An ordinal formula's cutpoints are its intercept, so it cannot drop that."
        )
    if kind == "categorical" and terms.offsets:
        raise ModelError("A categorical outcome has several predictors, so it takes no offset.")


def _right_side(key: str, text: str, family: str) -> Terms:
    known = FAMILIES[family].parameters
    if key not in known:
        options = dict.fromkeys([*known, "priors", "trials", "weights", "upper"])
        raise ModelError(
            f"The family {family!r} has no parameter {key!r}. {_nearest(key, options)}"
        )
    if not isinstance(text, str):
        raise ModelError(
            f"`{key}` takes a formula such as '~ x', not {text!r}. For its prior, write "
            f"priors={{{key!r}: ...}}; to set it, use ub.fix."
        )
    outcome, _, terms = parse(text)
    if outcome is not None and outcome.name != key:
        raise ModelError(f"The formula of {key!r} must begin with `~`, not {outcome.name!r}.")
    return terms


def _as_priors(priors: Mapping[str, Distribution] | None) -> dict[str, Distribution]:
    if not isinstance(priors, Mapping | None):
        raise ModelError(f"`priors` must be a dict of distributions by name, not {priors!r}.")
    for name, prior in (priors or {}).items():
        if not isinstance(name, str) or not isinstance(prior, Distribution):
            raise ModelError(
                f"The prior of {name!r} must come from unibayes.dist, not be {prior!r}."
            )
    return dict(priors or {})
