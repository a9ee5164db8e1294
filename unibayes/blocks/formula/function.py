"""`formula`, which checks what it is given and makes the model function."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from unibayes.blocks.formula.families import FAMILIES, Likelihood, links_of
from unibayes.blocks.formula.parsing import Parsed, Terms, parse
from unibayes.blocks.formula.variable import column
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
    "shape": "dispersion",
    "prior": "priors",
}
_OPTIONS = ("priors", "link", "trials", "weights", "upper")


@dataclass(frozen=True, repr=False)
class Formula:
    """A model function of one data frame."""

    declare: Callable[..., None]

    def __call__(self, data: Any, *, groups: str | Mapping[str, str] = "given") -> Model:
        return model(self.declare)(data, groups=groups)

    @property
    def __name__(self) -> str:
        return self.declare.__name__

    def __repr__(self) -> str:
        return f"Formula {self.__name__}"


def formula(
    formula: str,
    family: str = "normal",
    *,
    priors: Mapping[str, Distribution] | None = None,
    link: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    upper: str | None = None,
    **parameters: str,
) -> Formula:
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
        link: "probit" or "cloglog", in the place of a logit.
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
    parsed = parse(formula)
    if parsed.outcome is None:
        raise ModelError(f"The formula {formula!r} needs an outcome before its `~`.")
    for key, name in {"trials": trials, "weights": weights, "upper": upper}.items():
        if name is not None and (key in parsed.additions or not isinstance(name, str)):
            raise ModelError(f"`{key}` must name a column, and be given once: not {name!r}.")
        parsed.additions.update({} if name is None else {key: column(name)})
    _check_family(family, parsed)
    links = links_of(family)
    if link is not None and link not in links:
        raise ModelError(f"The family {family!r} has no link {link!r}. {suggest(link, links)}")
    likelihood = Likelihood(family, link or links[0])
    sides = {key: _right_side(key, text, family) for key, text in parameters.items()}
    return Formula(Regression(formula, parsed, likelihood, sides, _as_priors(priors)))


def _nearest(name: object, choices: Collection[str]) -> str:
    known = _OTHER_NAMES.get(str(name))
    return suggest(str(known if known in choices else name).lower(), choices)


def _check_family(family: str, parsed: Parsed) -> None:
    kind, given = FAMILIES[family].kind, parsed.additions.keys()
    censoring = given & {"cens", "event", "upper"}
    if kind != "successes" and "trials" in given:
        raise ModelError(f"Trials belong to the family 'binomial', not to {family!r}.")
    if kind != "real" and "se" in given:
        raise ModelError(f"se() belongs to 'normal' and 'student_t', not to {family!r}.")
    if len(censoring) > 1:
        raise ModelError("Give censoring once: by cens(), by Surv() or by `upper=`.")
    if kind in ("binary", "ordinal", "categorical") and (censoring or given & {"lb", "ub"}):
        raise ModelError(f"An outcome of the family {family!r} cannot be censored or truncated.")
    if kind == "ordinal" and () not in parsed.terms.fixed:
        raise ModelError("An ordinal formula cannot drop its intercept, which is its cutpoints.")
    if kind == "categorical" and parsed.terms.offsets:
        raise ModelError("A categorical outcome has several predictors, so it takes no offset.")


def _right_side(key: str, text: str, family: str) -> Terms:
    known = FAMILIES[family].parameters
    if key not in known:
        advice = _nearest(key, [*known, *_OPTIONS])
        if key == "data":
            advice = "Call what `formula` returns with the table: ub.formula(...)(table)."
        raise ModelError(f"The family {family!r} has no parameter {key!r}. {advice}")
    if not isinstance(text, str):
        raise ModelError(
            f"`{key}` takes a formula such as '~ x', not {text!r}. For its prior, write "
            f"priors={{{key!r}: ...}}; to set it, use ub.fix."
        )
    outcome, additions, terms, has_dot = parse(text)
    if additions or has_dot or outcome not in (None, column(key)):
        raise ModelError(f"The formula of {key!r} must be `~` and named terms, not {text!r}.")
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
