"""PyMC and Bambi models of the kinds in those projects' galleries, on small simulated data."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import scipy.sparse
from pymc.distributions import transforms

from support import gallery as d
from unibayes import math as m

COORDS = {"row": range(d.N), "county": list("abcd"), "term": ["x", "z", "w"]}
MODELS = {}
IS_PYMC_5 = pm.__version__.startswith("5.")


def example(families="", **differences):
    """`families` must all be among those of the import. The rest is for `assert_same_density`."""

    def register(function):
        MODELS[function.__name__] = (function, families.split(), differences)
        return function

    return register


def build(function, *args):
    with pm.Model(coords=COORDS) as model:
        function(*args)
    return model


def line():
    return pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * d.x


def lkj_jacobian(name):
    """From the packed factor to the scales and the factor of the correlations."""

    def extra(model):
        sd, factor = (model.latent(f"{name}_{part}").value for part in ("scales", "factor"))
        return (np.arange(len(sd)) * m.log(sd) - m.log(m.diag(factor))).sum()

    return extra


# Regressions


@example("Normal HalfNormal")
def linear():
    X = pm.Data("X", d.X, dims=("row", "term"))
    mean = pm.Deterministic("mean", X @ pm.Normal("b", 0, 1, dims="term"), dims="row")
    pm.Normal("y", mean, pm.HalfNormal("s", 1), observed=pm.Data("seen", d.y), dims="row")


@example("StudentT Gamma HalfCauchy")
def robust():
    nu = pm.Gamma("nu", mu=10, sigma=3)
    pm.StudentT("y", nu=nu, mu=line(), sigma=pm.HalfCauchy("s", 2), observed=d.y)


@example("Bernoulli")
def logistic():
    pm.Bernoulli("y", pm.math.invlogit(line()), observed=d.binary)


@example("Bernoulli")
def probit():
    pm.Bernoulli("y", pm.math.invprobit(line()), observed=d.binary)


@example("Binomial")
def complementary_log_log():
    pm.Binomial("y", 9, 1 - pt.exp(-pt.exp(0.3 * line())), observed=d.counts)


@example("Poisson")
def poisson_with_exposure():
    pm.Poisson("y", d.positive * pm.math.exp(line()), observed=d.counts)


@example("NegativeBinomial Exponential")
def negative_binomial():
    pm.NegativeBinomial("y", mu=pt.exp(line()), alpha=pm.Exponential("k", 0.5), observed=d.counts)
    pm.NegativeBinomial("w", n=3, p=pm.Beta("p", 2, 2), observed=d.counts)


@example("Beta")
def beta_regression():
    pm.Beta("y", mu=pm.math.sigmoid(line()), nu=pm.LogNormal("k", 1, 1), observed=d.unit)


@example("Categorical")
def softmax_regression():
    slopes = pt.concatenate([pt.zeros((3, 1)), pm.Normal("b", shape=(3, 2))], axis=1)
    pm.Categorical("y", p=pm.math.softmax(pt.dot(d.X, slopes), axis=-1), observed=d.levels)


@example("OrderedLogistic", constant=math.log(2))
def ordered_logistic():
    cuts = pm.Normal("c", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    pm.OrderedLogistic("y", line(), cuts, observed=d.levels)


@example("OrderedProbit Dirichlet")
def ordered_probit():
    cuts = pt.cumsum(pm.Dirichlet("gaps", np.ones(3)))[:2] * 3 - 1
    pm.OrderedProbit("y", line(), cuts, observed=d.levels)


@example("Translated")
def quantile_regression():
    pm.AsymmetricLaplace("y", mu=line(), b=pm.HalfNormal("s"), q=0.8, observed=d.y)


@example("HalfStudentT InverseGamma")
def horseshoe():
    tau, lam = pm.HalfStudentT("tau", 2, 0.5), pm.HalfStudentT("lam", 5, dims="term")
    c2 = pm.InverseGamma("c2", 1, 1)
    shrunk = lam * pt.sqrt(c2 / (c2 + tau**2 * lam**2))
    pm.Normal("y", pt.dot(d.X, pm.Normal("z", dims="term") * tau * shrunk), 1, observed=d.y)


@example("Bernoulli Laplace")
def spike_and_slab():
    b = pm.Bernoulli("in", 0.5, dims="term") * pm.Laplace("b", 0, 1, dims="term")
    pm.Normal("y", d.X @ b, tau=pm.Gamma("precision", 2, 1), observed=d.y)


@example()
def neural_network():
    hidden = pm.math.tanh(pm.math.dot(d.X, pm.Normal("w1", shape=(3, 4))))
    hidden = pt.maximum(pt.einsum("ij,jk->ik", hidden, pm.Normal("w2", shape=(4, 2))), 0)
    pm.Bernoulli("y", logit_p=hidden @ pm.Normal("w3", shape=2), observed=d.binary)


@example()
def sparse_design():
    import pytensor.sparse

    design = pytensor.sparse.as_sparse_variable(scipy.sparse.csr_matrix(np.eye(4)[d.group] * 2))
    mean = pytensor.sparse.structured_dot(design, pm.Normal("u", shape=(4, 1)))
    pm.Normal("y", mean[:, 0], 1, observed=d.y)


@example()
def adstock():
    weights = pm.Beta("decay", 2, 2) ** pt.arange(4)
    carried = pt.signal.convolve1d(d.positive, weights / weights.sum(), mode="full")[: d.N]
    lagged = pt.set_subtensor(pt.zeros(d.N)[2:], carried[:-2])
    pm.Normal("y", pt.tanh(pm.HalfNormal("k") * carried) + lagged, 1, observed=d.y)


# Hierarchies


@example()
def varying_intercepts():
    county = pm.Data("county_of", d.group, dims="row")
    a = pm.Normal("a", pm.Normal("mu", 0, 5), pm.Exponential("tau", 1), dims="county")
    pm.Normal("y", a[county], pm.Uniform("s", 0, 5), observed=d.y, dims="row")


@example("LKJCholesky", extra=lkj_jacobian("chol"), constant=None if IS_PYMC_5 else 0)
def correlated_slopes():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2.0, sd_dist=pm.Exponential.dist(1, shape=2))
    u = pm.Deterministic("u", pt.dot(chol, pm.Normal("z", shape=(2, 4))).T)
    pm.Normal("y", u[d.group, 0] + u[d.group, 1] * d.x, 1, observed=d.y)


@example("MvNormal", extra=lkj_jacobian("packed"), constant=None if IS_PYMC_5 else 0)
def unknown_covariance():
    sd = pm.HalfCauchy.dist(2)
    packed = pm.LKJCholeskyCov("packed", n=3, eta=1.5, sd_dist=sd, compute_corr=False)
    chol = pm.math.expand_packed_triangular(3, packed)
    pm.MvNormal("y", pm.Normal("mu", dims="term"), chol=chol, observed=d.Y)


@example("MvStudentT", constant=None if IS_PYMC_5 else 0)
def correlations():
    if IS_PYMC_5:
        corr = pm.LKJCorr("r", n=3, eta=2, return_matrix=True)
    else:
        corr = (factor := pm.LKJCorr("r", n=3, eta=2)) @ factor.T
    scale = pt.diag(pm.HalfNormal("s", shape=3))
    pm.MvStudentT("y", nu=5, mu=np.zeros(3), scale=scale @ corr @ scale, observed=d.Y)


@example("ZeroSumNormal")
def zero_sum_anova():
    a = pm.ZeroSumNormal("a", pm.HalfNormal("s"), dims="county")
    both = pm.ZeroSumNormal("ab", n_zerosum_axes=2, dims=("county", "term"))
    pm.Normal("y", a[d.group] + both[d.group, d.levels], 1, observed=d.y)


@example("BetaBinomial Pareto")
def batting():
    phi, kappa = pm.Uniform("phi"), pm.Pareto("kappa", 1.5, 1)
    pm.BetaBinomial("y", n=9, alpha=phi * kappa, beta=(1 - phi) * kappa, observed=d.counts)


@example("Flat")
def rat_tumours():
    ab = pm.HalfFlat("ab", shape=2)
    pm.Potential("hyperprior", pt.log(pt.pow(ab.sum(), -5 / 2)))
    pm.Binomial("y", 9, pm.Beta("theta", ab[0], ab[1], dims="row"), observed=d.counts)


@example("Multinomial DirichletMultinomial")
def forests():
    share = pm.Dirichlet("share", np.ones(3))
    pm.Multinomial("y", 9, share, observed=d.table)
    pm.DirichletMultinomial("w", 9, share * pm.LogNormal("k"), observed=d.table)


@example()
def rugby():
    attack = pm.Normal("attack", dims="county")
    attack = attack - pt.mean(attack)
    defence = pt.inc_subtensor(pt.zeros(4)[d.group], pm.Normal("form", dims="row"))
    pm.Poisson("y", pt.exp(attack[d.group] - defence[d.group[::-1]] / 3), observed=d.counts)


@example()
def factor_analysis():
    loadings = pt.set_subtensor(
        pt.zeros((3, 2))[np.tril_indices(3, -1, 2)], pm.Normal("w", shape=3)
    )
    loadings = pt.set_subtensor(loadings[[0, 1], [0, 1]], pt.cumsum(pm.HalfNormal("d", shape=2)))
    cov = loadings @ loadings.T + pt.eye(3) * pm.HalfNormal("s") ** 2
    pm.MvNormal("y", 0, cov, observed=d.Y)


@example()
def nested_models():
    with pm.Model("inner"):
        mean = line()
    pm.Normal("y", mean, 1, observed=d.y)


# Space


@example("Translated")
def conditional_autoregression():
    phi = pm.CAR("phi", np.zeros(4), d.RING, pm.Beta("alpha", 2, 2), pm.Gamma("tau", 2, 2))
    pm.Poisson("y", pt.exp(phi[d.group]), observed=d.counts)


@example("Translated")
def besag_york_mollie():
    rho = pm.Beta("rho", 0.5, 0.5)
    mixed = pt.sqrt(rho) * pm.ICAR("phi", W=d.RING) + pt.sqrt(1 - rho) * pm.Normal("u", shape=4)
    pm.Poisson("y", pt.exp(mixed[d.group]), observed=d.counts)


@example("MvNormal")
def marginal_gp():
    cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("ell", 2, 1))
    cov += pm.gp.cov.Periodic(1, period=2, ls=pm.LogNormal("smooth"))
    gp = pm.gp.Marginal(cov_func=cov)
    gp.marginal_likelihood("y", d.times[:, None], d.y, sigma=pm.HalfNormal("s"))


@example()
def latent_gp():
    gp = pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(3, ls=pm.InverseGamma("ell", 4, 3, shape=3)))
    pm.Bernoulli("y", logit_p=gp.prior("f", d.X), observed=d.binary)


@example()
def hilbert_space_gp():
    cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, pm.LogNormal("ell"))
    f = pm.gp.HSGP(m=[8], c=1.5, cov_func=cov).prior("f", d.times[:, None])
    periodic = pm.gp.cov.Periodic(1, period=1, ls=pm.LogNormal("smooth"))
    season = pm.gp.HSGPPeriodic(m=4, scale=1, cov_func=periodic).prior("g", d.times[:, None])
    pm.Normal("y", f + season, 1, observed=d.y)


@example()
def sparse_gp():
    gp = pm.gp.MarginalApprox(cov_func=pm.gp.cov.RatQuad(1, 2, pm.LogNormal("ell")), approx="FITC")
    gp.marginal_likelihood("y", d.times[:, None], d.times[::4, None], d.y, pm.HalfNormal("s"))


@example("Translated")
def matrix_normal():
    rows = pt.diag(pm.LogNormal("v", dims="row"))
    pm.MatrixNormal("y", mu=np.zeros((d.N, 3)), rowcov=rows, colcov=np.eye(3) + 1, observed=d.Y)


# Mixtures, and incomplete data


@example("Mixture", constant=math.log(6))
def normal_mixture():
    mu = pm.Normal("mu", 0, 3, shape=3, transform=transforms.ordered, initval=[-1, 0, 1])
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), mu, pm.HalfNormal("s"), observed=d.y)


@example("Mixture")
def outliers():
    mean, p = line(), pm.Beta("p", 1, 9)
    parts = [pm.Normal.dist(mean, 1), pm.Cauchy.dist(0, 5)]
    pm.Mixture("y", [1 - p, p], parts, observed=d.y)


@example("Categorical")
def labelled_mixture():
    label = pm.Categorical("label", pm.Dirichlet("w", np.ones(2)), dims="row")
    pm.Normal("y", pm.Normal("mu", [-1, 1])[label], 1, observed=d.y)


@example("Mixture")
def dirichlet_process():
    w = pm.StickBreakingWeights("w", pm.Gamma("alpha", 2, 1), K=3)
    pm.Mixture("y", w, pm.Poisson.dist(pm.Gamma("rate", 2, 1, shape=4)), observed=d.counts)
    cuts = pm.Beta("cuts", 1, 2, shape=3)
    pm.Deterministic("pieces", cuts * pt.concatenate([[1], pt.cumprod(1 - cuts)[:-1]]))


@example("ZeroInflated")
def zero_inflated():
    psi, mean = pm.Beta("psi", 2, 2), pt.exp(line())
    pm.ZeroInflatedPoisson("y", psi, mean, observed=d.counts)
    pm.ZeroInflatedNegativeBinomial("w", psi=psi, mu=mean, alpha=2, observed=d.counts)
    pm.ZeroInflatedBinomial("v", psi, 9, 0.3, observed=d.counts)


@example("Hurdle")
def hurdles():
    psi, mean = pm.Beta("psi", 2, 2), line()
    pm.HurdlePoisson("y", psi, pt.exp(mean), observed=d.counts)
    pm.HurdleLogNormal("w", psi, mean, 1, observed=d.positive * d.binary)


@example("Censored")
def tobit():
    latent = pm.Normal.dist(line(), pm.HalfNormal("s"))
    pm.Censored("y", latent, lower=-0.5, upper=1, observed=d.y.clip(-0.5, 1))


@example("Censored")
def survival():
    law = pm.Weibull.dist(pm.Gamma("k", 4, 2), pt.exp(line()))
    ends = np.where(d.binary, np.inf, d.positive)
    pm.Censored("y", law, lower=None, upper=ends, observed=d.positive)


@example("Truncated")
def truncated():
    mean = pm.TruncatedNormal("mean", 1, 2, lower=0)
    pm.Truncated("y", pm.Logistic.dist(mean, 1), lower=-3, upper=mean + 5, observed=d.y)
    pm.Truncated("w", pm.Geometric.dist(pm.Beta("p", 2, 2)), upper=9, observed=d.counts + 1)


@example("Gumbel")
def censoring_as_a_potential():
    law = pm.Gumbel.dist(mean := pm.Normal("mean"), s := pm.HalfNormal("s", 2))
    pm.Gumbel("y", mean, s, observed=d.y)
    pm.Potential("beyond", 3 * pm.math.log1mexp(pm.logcdf(law, 2.0)))


@example("Normal")
def imputed_predictor():
    x = pm.Normal("x", pm.Normal("mu"), 1, observed=d.gappy, dims="row")
    pm.Normal("y", pm.Normal("b") * x, 1, observed=d.z)


@example("Weibull")
def imputed_times():
    pm.Weibull("y", 2, pt.exp(line()), observed=np.abs(d.gappy))


@example("Translated")
def imputed_vectors():
    data = np.column_stack([d.gappy, d.x])
    pm.MvNormal("y", pm.Normal("mu", shape=2), tau=np.eye(2) + 0.5, observed=data)


@example("Truncated", constant=None)
def bounded_by_a_transform():
    b = pm.Normal("b", 0, 1, transform=transforms.Interval(-1, 3))
    pm.Normal("later", b, 1, shape=2, transform=transforms.log, initval=[1, 1])


@example("Beta", constant=math.log(6))
def ordered_chances():
    p = pm.Beta("p", 2, 2, shape=3, transform=transforms.ordered, initval=[0.2, 0.5, 0.7])
    pm.Binomial("y", 9, p[d.levels], observed=d.counts)


@example(extra=lambda model: model.latents[0].value[1:].sum())
def descending():
    order = transforms.Ordered(ascending=False)
    mu = pm.Normal("mu", shape=3, transform=order, initval=[1, 0, -1])
    pm.Normal("y", mu[d.levels], 1, observed=d.y)


# Time


@example("DiscreteUniform")
def change_point():
    switch = pm.DiscreteUniform("switch", 0, d.N - 1)
    rate = pm.math.switch(switch >= np.arange(d.N), *pm.Exponential("rates", 1, shape=2))
    pm.Poisson("y", rate, observed=d.counts)


@example("RandomWalk")
def stochastic_volatility():
    start = pm.Normal.dist(0, 1)
    h = pm.GaussianRandomWalk("h", sigma=pm.Exponential("step", 10), init_dist=start, dims="row")
    pm.StudentT("y", nu=5, lam=pt.exp(-2 * h), observed=d.y)


@example("Translated")
def heavy_tailed_walks():
    steps = pm.StudentT.dist(4, mu=0, sigma=pm.HalfNormal("s"))
    pm.RandomWalk("w", init_dist=pm.Normal.dist(), innovation_dist=steps, shape=(2, 5))


@example("Translated")
def vector_walk():
    start = pm.MvNormal.dist(np.zeros(3), np.eye(3))
    cov = pt.diag(pm.HalfNormal("v", shape=3))
    pm.MvGaussianRandomWalk("y", mu=np.zeros(3), cov=cov, init_dist=start, observed=d.Y)


@example("AR")
def autoregression():
    rho, start = pm.Normal("rho", 0, 0.5, shape=3), pm.Normal.dist(0, 5)
    pm.AR("y", rho, pm.HalfNormal("s"), constant=True, init_dist=start, observed=d.y)


@example("Markov")
def garch():
    omega, alpha = pm.HalfNormal("omega"), pm.Uniform("alpha")
    pm.GARCH11("y", omega, alpha, pm.Uniform("beta", 0, 1 - alpha), np.float64(1), observed=d.y)


@example("Translated")
def stochastic_differential_equation():
    parameters, start = (pm.Normal("pull"), pm.HalfNormal("s")), pm.Normal.dist(0, 3)
    path = pm.EulerMaruyama(
        "x", 0.25, lambda x, a, s: (a * x, s), parameters, init_dist=start, shape=d.N
    )
    pm.Normal("y", path, 0.5, observed=d.y)


@example()
def scan_with_lags():
    phi = pm.Normal("phi", 0, 0.3, shape=2)
    path, _ = pytensor.scan(
        lambda shock, older, last, phi: (phi[0] * last + phi[1] * pt.sin(older) + shock, last**2),
        sequences=[pm.Normal("shock", dims="row")],
        outputs_info=[{"initial": pm.Normal("first", shape=2), "taps": [-2, -1]}, None],
        non_sequences=[phi],
        return_updates=False,
    )
    pm.Normal("y", path, 1, observed=d.y)


@example()
def hidden_markov():
    log_p = pt.log(pm.Dirichlet("moves", np.ones((2, 2)) + np.eye(2)))
    emitted = pm.logp(pm.Normal.dist(pm.Normal("mu", [-1, 1]), 1), d.y[:, None])
    forward = pytensor.scan(
        lambda now, last, log_p: pm.math.logsumexp(last[:, None] + log_p, 0, keepdims=False) + now,
        sequences=[emitted[1:]],
        outputs_info=[emitted[0]],
        non_sequences=[log_p],
        return_updates=False,
    )
    pm.Potential("y", pm.math.logsumexp(forward[-1], keepdims=False))


@example("Translated")
def generative_scan():
    def walk(rho, size):
        def step(last, rho):
            new = pm.Normal.dist(rho * last, 1)
            return new, pm.pytensorf.collect_default_updates([new])

        return pytensor.scan(step, outputs_info=[pt.zeros(())], non_sequences=[rho], n_steps=d.N)[0]

    pm.CustomDist("y", pm.Uniform("rho", -1, 1), dist=walk, observed=d.y)


@example(tolerance=1e-4)
def epidemic():
    def slopes(y, t, p):
        return [-p[0] * y[0] * y[1], p[0] * y[0] * y[1] - p[1] * y[1]]

    system = pm.ode.DifferentialEquation(slopes, d.times[1:], n_states=2, n_theta=2)
    path = system(y0=[0.9, 0.1], theta=[pm.LogNormal("beta"), pm.LogNormal("gamma", -1, 0.5)])
    pm.Normal("y", path[:, 1], 0.3, observed=d.unit[1:])


# Other densities


@example("Translated")
def custom_density():
    def logp(value, mu, lam):
        total = mu + lam * value
        return pt.log(mu) + (value - 1) * pt.log(total) - total - pt.gammaln(value + 1)

    pm.CustomDist("y", pt.exp(line()), pm.Uniform("lam"), logp=logp, observed=d.counts)


@example("Translated")
def custom_shifted():
    def shifted(rate, shift, size):
        return pm.Exponential.dist(rate, size=size) + shift

    shift = pm.Uniform("shift", -1, 0)
    pm.CustomDist("y", pm.HalfNormal("rate"), shift, dist=shifted, observed=d.positive)


@example("SkewNormal VonMises Translated")
def rarer_families():
    s, p = pm.Wald("s", 1, 2), pm.Kumaraswamy("p", 2, 3)
    loc = pm.Triangular("loc", lower=-1, c=0, upper=2) + pm.Moyal("tilt") / 9
    pm.SkewNormal("a", mu=loc, sigma=s, alpha=2 * pm.LogitNormal("q", initval=0.5), observed=d.y)
    pm.VonMises("b", pm.VonMises("angle", 0, 1), pm.ChiSquared("k", 3), observed=np.sin(d.y))
    pm.ExGaussian("c", loc, s, nu=1 + p, observed=d.y)
    pm.Rice("e", nu=p, sigma=s, observed=d.positive)
    pm.DiscreteWeibull("f", p, 0.8, observed=d.counts)
    pm.SkewStudentT("g", 2, 1 + s, mu=loc, sigma=1, observed=d.y)


@example("Translated")
def last_posterior_as_prior():
    grid = np.linspace(-3, 3, 9)
    pm.Normal("y", pm.Interpolated("mu", grid, np.exp(-(grid**2) / 2)), 1, observed=d.y)


@example()
def array_operations():
    v = pm.Normal("v", shape=(2, 3))
    square = pt.linalg.kron(v[:, :2], pt.eye(2)) + 3 * pt.eye(4)
    parts = [
        pt.sort(v, axis=1)[:, ::-1].ravel()[pt.argmax(v)],
        pt.repeat(v, 2, axis=0).std() + pt.tile(v, (1, 2)).prod() + pt.roll(v, 1, 1)[0, -1],
        pt.linalg.det(square) / 50 + pt.linalg.solve(square, np.arange(4.0)).min(),
        pt.linalg.inv(pt.linalg.expm(square / 3)).trace()
        + pt.outer(v[0], v[1]).max()
        + pt.diff(v).sum(),
        pt.arctan2(v[0, 0], v[0, 1]) + pt.arcsinh(v[1, 2]) + pt.clip(v, -0.5, 0.5).sum(),
        pt.pad(v, 1).mean()
        + pt.linalg.norm(v)
        + pt.median(v)
        + pt.where(v > 0, v**3, pt.erfcx(-v)).sum(),
    ]
    pm.Normal("y", pt.stack(parts), 3, observed=d.y[:6])


# Bambi

FRAME = pd.DataFrame(
    {
        **{key: getattr(d, key) for key in ("x", "z", "y", "positive", "unit", "counts", "binary")},
        "g": np.array(list("abcd"))[d.group],
        "level": pd.Categorical(np.array(["low", "mid", "top"])[d.levels], ordered=True),
        "trials": 9,
        "status": np.where(d.binary, "none", "right"),
    }
)
FORMULAS = {
    "linear": ("y ~ x * z + g", {}),
    "slopes_by_group": ("y ~ x + (x | g)", {}),
    "levels_by_group": ("y ~ level + (0 + level | g)", {"noncentered": False}),
    "robust_spline": ("y ~ bs(x, df=4)", {"family": "t"}),
    "logistic": ("binary ~ scale(x) + (1 | g)", {"family": "bernoulli"}),
    "probit": ("p(counts, trials) ~ z", {"family": "binomial", "link": "probit"}),
    "offset": ("counts ~ x + offset(z)", {"family": "negativebinomial"}),
    "zero_inflated": ("counts ~ x", {"family": "zero_inflated_poisson"}),
    "gamma": ("positive ~ x", {"family": "gamma", "link": "log"}),
    "beta": ("unit ~ x", {"family": "beta"}),
    "categorical": ("level ~ x + z", {"family": "categorical"}),
    "ordinal": ("level ~ x", {"family": "cumulative"}),
    "sequential": ("level ~ x", {"family": "sratio"}),
    "survival": ("censored(positive, status) ~ x", {"family": "weibull", "link": "log"}),
    "distributional": (("y ~ x", "sigma ~ z"), {}),
}
if IS_PYMC_5:  # Bambi 0.21 cannot build it with PyMC 6.5.
    FORMULAS["hilbert_space"] = ("y ~ hsgp(x, m=6, c=1.5)", {})


def bambi_model(name):
    import bambi

    formula, options = FORMULAS[name]
    return bambi.Model(bambi.Formula(*np.atleast_1d(formula).tolist()), FRAME, **options)
