"""Mixed models, with their effects written in the ways that people write them."""

import numpy as np
import pandas as pd

import unibayes as ub
from support.shared import reference_table
from unibayes import dist

FAMILIES = {
    "normal": lambda eta, _: dist.Normal(eta, ub.latent("sigma", dist.HalfNormal(1))),
    "poisson": lambda eta, _: dist.Poisson(log_rate=eta),
    "binomial": lambda eta, trials: dist.Binomial(trials, logits=eta),
}


def intercepts(name, count, form):
    sd = ub.latent(f"sd_{name}", dist.HalfNormal(1))
    if form == "centred":
        return ub.latent(name, dist.Normal(0, sd), shape=count)
    return sd * ub.latent(name, dist.Normal(0, 1), shape=count)


def slopes(name, count, form):
    """A correlated intercept and slope for each group."""
    if form == "wishart":
        cov = ub.latent("cov", dist.InverseWishart(4, scale=np.eye(2)))
        return ub.latent(name, dist.MvNormal(0, cov), shape=(count, 2))
    sd = ub.latent("sd", dist.HalfNormal(1), shape=2)
    factor = sd[:, None] * ub.latent("corr", dist.LKJCholesky(2, 1))
    if form == "centred":
        return ub.latent(name, dist.MvNormal(0, chol=factor), shape=(count, 2))
    return ub.latent(name, dist.Normal(0, 1), shape=(count, 2)) @ factor.T


@ub.model
def mixed(y, x, groups, family="normal", form="centred", slope=None, trials=1):
    """`groups` has the codes of each factor. Each gets an intercept, and any slope given."""
    eta = x @ ub.latent("b", dist.Normal(0, 10), shape=x.shape[1])
    for name, codes in groups.items():
        if slope is None:
            eta = eta + intercepts(name, codes.max() + 1, form)[codes]
        else:
            u = slopes(name, codes.max() + 1, form)
            eta = eta + u[codes, 0] + u[codes, 1] * slope
    ub.observe("y", FAMILIES[family](eta, trials), y)


# The outcome, fixed terms, factors, family and random slope, and lme4's log likelihood.
LME4 = {
    "penicillin": ("diameter", "", "plate sample", "normal", None, -166.0942),
    "pastes": ("strength", "", "batch sample", "normal", None, -123.9972),
    "sleepstudy": ("reaction", "days", "subject", "normal", "days", -875.969672),
    "orthodont": ("distance", "age Sex male_age", "Subject", "normal", "age", -213.9030),
    "insteval": ("y", "service", "s d dept", "normal", None, -118860.8844),
    "cbpp": ("incidence", "period", "herd", "binomial", None, -92.0266),
    "grouseticks": ("TICKS", "YEAR HEIGHT", "BROOD INDEX LOCATION", "poisson", None, -890.2714),
    "verbagg": ("r2", "Anger Gender btype situ", "id item", "binomial", None, -4075.7002),
}


def lme4_model(name, form="centred", shift=0.0, stretch=1.0):
    """One of lme4's examples, with its numeric predictors moved and rescaled."""
    outcome, terms, factors, family, slope, _ = LME4[name]
    table = reference_table(name)
    table = table.astype({column: str for column in ("period", "YEAR") if column in table})
    for column in {"days", "age", "service", "HEIGHT", "Anger"} & set(table):
        table[column] = (table[column] + shift) * stretch
    if name == "orthodont":
        table["male_age"] = table.age * (table.Sex == "Male")
    x = pd.get_dummies(table.assign(one=1)[["one", *terms.split()]], drop_first=True)
    groups = {column: pd.factorize(table[column])[0] for column in factors.split()}
    y = table[outcome] == "Y" if name == "verbagg" else table[outcome]
    slope, trials = slope and table[slope].to_numpy(), np.asarray(table.get("size", 1))
    return mixed(y.to_numpy(), x.to_numpy(float), groups, family, form, slope, trials)
