"""Each kind of cross-validation, against normal models whose marginal likelihoods are known."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import unibayes as ub
from unibayes import dist
from unibayes.analysis.crossval import likelihood, refits, scores

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")

RNG = np.random.default_rng(1)
GROUP = np.repeat(np.arange(6), [1, 1, 2, 4, 6, 6])
X = RNG.normal(size=20)
Y = 2 * RNG.normal(size=6)[GROUP] + RNG.normal(size=20) / 2
SAME = 1.0 * (GROUP[:, None] == GROUP)
SCALES = np.exp(np.linspace(-2.5, 3.5, 61))
ROWS = np.arange(20)


class Exact:
    """y ~ N(0, cov(s)), with s ~ LogNormal(0, 0.5) integrated on a grid."""

    def __init__(self, y, cov, df=None):
        self.y, self.covs, self.df = np.asarray(y), [cov(s) for s in SCALES], df

    def marginal(self, kept):
        prior = stats.norm(0, 0.5).logpdf(np.log(SCALES))
        if not kept.any():
            return special.logsumexp(prior)
        y, covs = self.y[kept], np.array(self.covs)[:, kept][:, :, kept]
        square, log_det = np.linalg.solve(covs, y) @ y, np.linalg.slogdet(covs)[1]
        if self.df:
            terms = [stats.multivariate_t(shape=c, df=self.df).logpdf(y) for c in covs]
            return special.logsumexp(prior + terms)
        return special.logsumexp(prior - (square + log_det + len(y) * np.log(2 * np.pi)) / 2)

    def score(self, scored, removed=None):
        removed = scored if removed is None else removed
        return self.marginal(~removed | scored) - self.marginal(~removed)


def assert_near(found, truth):
    assert found.reliable, found
    errors = found.table.elpd.to_numpy() - truth
    assert (np.abs(errors) <= 4.5 * found.table.mcse + 0.004).all(), found.table.assign(e=errors)
    assert abs(errors @ found.table.copies) <= 4 * found.mcse + 0.01 < 1


@ub.model
def level(y, weights=None, name="y"):
    mean = ub.latent("mu", dist.Normal(0, 3))
    scale = ub.latent("s", dist.LogNormal(0, 0.5))
    ub.observe(name, dist.Normal(mean, scale), y, weights=weights)


@ub.model
def grouped(y=Y, by_hand=False):
    g = ub.index("site", np.array(list("abcdef"))[GROUP])
    mu, tau = ub.latent("mu", dist.Normal(0, 3)), ub.latent("tau", dist.LogNormal(0, 0.5))
    if by_hand:
        u = mu + tau * ub.latent("z", dist.Normal(0, 1), dims="site")
    else:
        u = ub.latent("u", dist.Normal(mu, tau), dims="site")
    ub.observe("y", dist.Normal(u[g], 0.5), y)


@ub.model
def joint(y=Y, df=None):
    cov = 9 + ub.latent("tau", dist.LogNormal(0, 0.5)) ** 2 * SAME + np.eye(20) / 4
    ub.observe("y", dist.MvStudentT(df, 0, scale=cov) if df else dist.MvNormal(0, cov), y)


def exact_level(y):
    return Exact(y, lambda s: 9 + s**2 * np.eye(len(y)))


def exact_grouped(y=Y, df=None):
    return Exact(y, lambda tau: 9 + tau**2 * SAME + np.eye(20) / 4, df)


def test_an_outlier_is_refitted():
    y = np.r_[X[:9], 12]
    found = ub.cross_validate(level(y), seed=1)
    assert_near(found, [exact_level(y).score(np.arange(10) == i) for i in range(10)])
    assert list(found.table.method) == ["psis"] * 9 + ["evidence"]
    assert found.table.pareto_k.iloc[-1] > 0.7
    assert found.se == pytest.approx(found.pointwise.std() * 10**0.5)


@pytest.mark.parametrize("model", [grouped(), grouped(by_hand=True)])
def test_groups_of_one_have_their_latent_integrated_out(model):
    found = ub.cross_validate(model, seed=1)
    assert_near(found, [exact_grouped().score(i == ROWS) for i in ROWS])
    assert list(found.table.method[:2]) == ["integrated"] * 2


@pytest.mark.parametrize(
    ("model", "by"),
    [
        (grouped(), "site"),
        (ub.marginalize(grouped(), ["u"]), "site"),
        (grouped(by_hand=True), pd.Series(list("abcdef"))[GROUP].astype("category")),
        (joint(), np.array(list("abcdef"))[GROUP]),
    ],
)
def test_a_group_is_scored_jointly(model, by):
    found = ub.cross_validate(model, by=by, seed=1)
    assert_near(found, [exact_grouped().score(g == GROUP) for g in range(6)])
    assert list(found.pointwise.index) == list("abcdef")


def test_correlated_slopes_are_integrated_out_together():
    design, root = np.c_[np.ones(20), X], np.array([[1, 0], [0.5, 0.7]])

    @ub.model
    def slopes():
        z = ub.latent("z", dist.Normal(0, 1), shape=(2, 6))
        u = ub.latent("tau", dist.LogNormal(0, 0.5)) * (root @ z)
        ub.observe("y", dist.Normal(u[0, GROUP] + u[1, GROUP] * X, 0.5), Y)

    shared = design @ root @ root.T @ design.T * SAME
    exact = Exact(Y, lambda tau: tau**2 * shared + np.eye(20) / 4)
    found = ub.cross_validate(slopes(), by=GROUP, seed=1)
    assert_near(found, [exact.score(g == GROUP) for g in range(6)])
    assert "integrated" in set(found.table.method)


@pytest.mark.parametrize("df", [None, 4])
def test_a_joint_outcome_gets_conditional_terms(df):
    y, seen = np.where(ROWS == 7, np.nan, Y), ROWS != 7
    found, exact = ub.cross_validate(joint(y, df), seed=1), exact_grouped(df=df)
    assert_near(found, [exact.score(i == ROWS, (i == ROWS) | ~seen) for i in ROWS[seen]])
    assert list(found.pointwise.index) == list(ROWS[seen])


@pytest.mark.parametrize("model", [grouped(), joint()])
def test_folds(model):
    found = ub.cross_validate(model, folds=3, seed=1)
    fold = found.table.fold.to_numpy()
    assert sorted(np.bincount(fold)) == [6, 7, 7]
    assert_near(found, [exact_grouped().score(i == ROWS, fold == fold[i]) for i in ROWS])


def test_folds_of_groups_may_be_given():
    found = ub.cross_validate(grouped(), by="site", folds=GROUP % 2, seed=1)
    assert_near(found, [exact_grouped().score(g == GROUP, g % 2 == GROUP % 2) for g in range(6)])


@pytest.mark.parametrize(
    ("model", "exact", "ahead"),
    [(level(Y), exact_level(Y), 3), (joint(df=4), exact_grouped(df=4), 2)],
)
def test_the_future(model, exact, ahead):
    found = ub.cross_validate(model, ahead=ahead, seed=1)
    origins = range(10, 21 - ahead)
    assert list(found.pointwise.index) == list(origins)
    assert_near(found, [exact.score((t <= ROWS) & (t + ahead > ROWS), t <= ROWS) for t in origins])


def test_the_future_of_a_markov_outcome():
    @ub.model
    def walk():
        s = ub.latent("s", dist.LogNormal(0, 0.5))
        ub.observe("y", dist.Markov(lambda last, _: (dist.Normal(last, s), lambda y: y), 0.0), Y)

    exact = Exact(Y, lambda s: s**2 * (1 + np.minimum.outer(ROWS, ROWS)))
    found = ub.cross_validate(walk(), ahead=1, start=0, seed=1)
    assert_near(found, [exact.score(t == ROWS, t <= ROWS) for t in ROWS])
    assert found.refits < 10
    assert_near(ub.cross_validate(walk(), seed=1), [exact.score(t == ROWS) for t in ROWS])


@pytest.mark.parametrize("by_hand", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_row_of_a_state_space_model(by_hand):
    y = np.cumsum(X) + np.random.default_rng(2).normal(0, 0.5, 20)

    @ub.model
    def walk():
        s = ub.latent("s", dist.LogNormal(0, 0.5))
        if by_hand:
            x = s * ub.math.cumsum(ub.latent("z", dist.Normal(0, 1), shape=20))
        else:
            x = ub.latent("x", dist.RandomWalk(s, init=dist.Normal(0, s)), shape=20)
        ub.observe("y", dist.Normal(x, 0.5), y)

    exact = Exact(y, lambda s: s**2 * (1 + np.minimum.outer(ROWS, ROWS)) + np.eye(20) / 4)
    found = ub.cross_validate(walk(), seed=1)
    assert_near(found, [exact.score(t == ROWS) for t in ROWS])
    assert by_hand or (found.table.method != "integrated").sum() <= 1  # Row 3 is an outlier.


def test_a_panel_of_series_with_two_lags():
    y = np.c_[X, Y / 2][:8]
    lags = np.linalg.inv(np.eye(40) - 0.5 * np.eye(40, k=-1) - 0.3 * np.eye(40, k=-2))[-8:]

    @ub.model
    def panel():
        s = ub.latent("s", dist.LogNormal(0, 0.5))
        x = ub.latent("x", dist.AR([0.5, 0.3], s), shape=(8, 2))
        ub.observe("y", dist.Normal(x, 0.5), y)

    exact = Exact(y.ravel(), lambda s: np.kron(s**2 * lags @ lags.T, np.eye(2)) + np.eye(16) / 4)
    found = ub.cross_validate(panel(), seed=1)
    assert_near(found, [exact.score(i == np.arange(16)) for i in range(16)])
    assert (found.table.method == "integrated").sum() > 12


def test_a_row_of_a_hidden_chain():
    y, moves = np.array([-1.2, -0.4, 2.0, 1.1, 0.1, 1.9]), np.array([[0.9, 0.1], [0.2, 0.8]])

    @ub.model
    def chain():
        k = ub.latent("k", dist.MarkovChain(moves, init=[0.5, 0.5]), shape=6)
        ub.observe("y", dist.Normal(3 * k - 1, 0.5), y)

    paths = np.array(list(itertools.product([0, 1], repeat=6)))
    terms = stats.norm(3 * paths - 1, 0.5).pdf(y)
    joints = moves[paths[:, :-1], paths[:, 1:]].prod(1) * terms.prod(1)
    assert_near(ub.cross_validate(chain(), seed=1), np.log(joints.sum() / (joints @ (1 / terms))))


@pytest.mark.parametrize(("leverage", "offset"), [(0.1, 3), (0.5, 0.5), (0.8, 0)])
def test_the_moments_of_a_term_give_its_leverage(leverage, offset):
    log_p = -leverage * (np.random.default_rng(1).normal(size=(1, 200_000)) + offset) ** 2 / 2
    assert scores.leverages(log_p) == pytest.approx(leverage, rel=0.1)


@pytest.mark.parametrize("folds", [None, 2])
def test_a_row_of_weight_three_is_three_rows(folds):
    weights = np.array([3, 1, 0, 2, 4])
    found = ub.cross_validate(level(X[:5], weights), folds=folds, seed=1)
    table = found.table.assign(fold=0) if folds is None else found.table
    copies = table.loc[:, "fold"].repeat(table.copies)
    exact, firsts = exact_level(X[copies.index]), np.cumsum(table.copies) - 1
    ones = [np.arange(10) == i for i in firsts]
    gone = [copies.to_numpy() == f for f in table.fold] if folds else ones
    assert_near(found, list(map(exact.score, ones, gone)))
    assert list(found.pointwise.index) == list(np.repeat(np.arange(5), weights))
    assert found.pointwise.sum() == pytest.approx(found.elpd)


def test_one_outcome_is_scored_and_the_other_stays_in():
    @ub.model
    def halves():
        law = dist.Normal(
            ub.latent("mu", dist.Normal(0, 3)), ub.latent("s", dist.LogNormal(0, 0.5))
        )
        ub.observe("first", law, X[:8])
        ub.observe("second", law, X[8:])

    found = ub.cross_validate(halves(), outcome="second", seed=1)
    assert_near(found, [exact_level(X).score(i == ROWS) for i in ROWS[8:]])
    with pytest.raises(ub.DataError, match="`outcome=`"):
        ub.cross_validate(halves(), by=GROUP[:8])


def test_a_row_with_its_own_label_has_it_summed_out():
    @ub.model
    def mixture():
        z = ub.latent("z", dist.Bernoulli(ub.latent("p", dist.Beta(1, 1))), shape=20)
        ub.observe("y", dist.Normal(3 * z, 1), Y)

    p = np.linspace(0.0005, 0.9995, 1000)[:, None]
    terms = p * stats.norm(3).pdf(Y) + (1 - p) * stats.norm.pdf(Y)
    whole = terms.prod(1, keepdims=True)
    assert_near(ub.cross_validate(mixture(), seed=1), np.log(whole.sum() / (whole / terms).sum(0)))


def test_a_row_that_holds_a_bound_of_the_support_is_refitted():
    y = np.array([0.3, 1.0, 0.7, 0.2, 1.5])

    @ub.model
    def below():
        ub.observe("y", dist.Uniform(0, ub.latent("top", dist.Pareto(2, scale=0.5), init=2)), y)

    def marginal(y):
        return np.log(2 * 0.5**2 / (len(y) + 2)) - (len(y) + 2) * np.log(y.max())

    truth = [marginal(y) - marginal(np.delete(y, i)) for i in range(5)]
    assert_near(ub.cross_validate(below(), seed=1), truth)


def test_an_own_latent_with_two_modes_is_not_left_to_quadrature():
    @ub.model
    def torn():
        u = ub.latent("u", dist.StudentT(2, 0, 0.3), shape=2)
        ub.observe("y", dist.StudentT(2, u, 0.3), [0.1, 2.5])

    u, step = np.linspace(-40, 40, 8001, retstep=True)
    law = stats.t(2, scale=0.3)
    truth = [np.log(law.pdf(u) @ law.pdf(y - u) * step) for y in (0.1, 2.5)]
    found = ub.cross_validate(torn(), seed=1)
    assert found.table.method[1] != "integrated"
    assert_near(found, truth)


def test_terms_in_blocks_equal_those_of_arviz(monkeypatch):
    import arviz as az

    rng = np.random.default_rng(2)
    x, group, y = rng.normal(size=(50, 2)), rng.integers(3, size=50), rng.standard_t(3, 50)

    @ub.model
    def regression():
        a = ub.latent("a", dist.Normal(0, 1), shape=3)
        mean = a[group] + x @ ub.latent("b", dist.Normal(0, 1), shape=2)
        parts = [dist.Normal(mean, 1), dist.Normal(mean.mean(), 3)]
        ub.observe("y", dist.Mixture([0.8, 0.2], parts), y)

    fit = ub.infer(model := regression(), seed=1)
    monkeypatch.setattr(likelihood, "_ELEMENTS_PER_BLOCK", 17 * 4000)
    found, expected = ub.cross_validate(model, fit, seed=1), az.loo(fit, pointwise=True, reff=1)
    pointwise = expected.elpd_i if hasattr(expected, "elpd_i") else expected.loo_i
    np.testing.assert_allclose(found.pointwise, pointwise, atol=1e-3)
    np.testing.assert_allclose(found.table.pareto_k, expected.pareto_k, atol=0.05)
    assert found.se == pytest.approx(expected.se, rel=0.011)  # ArviZ 0.23 divides by n.


def test_a_term_that_cannot_be_mended_is_nan(monkeypatch):
    monkeypatch.setattr(refits, "MOST_REFITS", 0)
    found = ub.cross_validate(level(np.r_[X[:9], 30]), seed=1)
    assert not found.reliable
    assert np.isnan([found.elpd, found.pointwise[9]]).all()
    assert "`folds=10`" in str(found)


def test_refits_do_not_depend_on_where_they_run(capsys):
    with ThreadPoolExecutor(2) as pool:
        there = ub.cross_validate(level(X), folds=2, seed=1, executor=pool, progress=True)
    assert "Refitting" in capsys.readouterr().err
    pd.testing.assert_frame_equal(there.table, ub.cross_validate(level(X), folds=2, seed=1).table)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"by": "sight"}, "Did you mean 'site'"),
        ({"by": GROUP[1:]}, r"shape \(19,\)"),
        ({"by": [None, *GROUP[1:]]}, "missing"),
        ({"by": np.zeros(20)}, "only one group"),
        ({"folds": 1}, "from 2"),
        ({"folds": 2.5}, "folds"),
        ({"by": "site", "folds": 7}, "groups, 6"),
        ({"by": "site", "folds": ROWS % 2}, "splits the group c"),
        ({"ahead": 11}, "too few"),
        ({"ahead": 1, "folds": 2}, "cannot have `folds`"),
        ({"start": 3}, "`ahead=`"),
        ({"outcome": "z"}, "no observed outcome 'z'"),
    ],
)
def test_bad_arguments_are_refused(arguments, text):
    with pytest.raises(ub.UnibayesError, match=text):
        ub.cross_validate(grouped(), **arguments)


def assert_near_sum(model, log_prior, terms):
    """For one unknown on a grid, with the terms of each row along the first axis."""
    whole = special.logsumexp(log_prior + terms.sum(0))
    rest = [special.logsumexp(log_prior + np.delete(terms, i, 0).sum(0)) for i in range(len(terms))]
    assert_near(ub.cross_validate(model, seed=1), whole - np.array(rest))


def test_a_row_that_pins_a_change_point_is_refitted():
    t, y = np.arange(8), np.repeat([0.0, 4.0], 4)

    @ub.model
    def step():
        is_late = t >= ub.latent("k", dist.DiscreteUniform(1, 7))
        ub.observe("y", dist.Normal(ub.math.where(is_late, 4, 0), 0.5), y)

    assert_near_sum(step(), 0, stats.norm(4 * (t[:, None] >= t[1:]), 0.5).logpdf(y[:, None]))


def test_a_row_that_rules_out_a_mode_is_refitted():
    y, is_plain, grid = np.array([4, 4.1, 3.9, 2]), np.arange(4) == 3, np.linspace(-5, 5, 2001)

    @ub.model
    def signed():
        x = ub.latent("x", dist.Normal(0, 2))
        ub.observe("y", dist.Normal(ub.math.where(is_plain, x, x**2), 0.3), y)

    terms = stats.norm(np.where(is_plain[:, None], grid, grid**2), 0.3).logpdf(y[:, None])
    assert_near_sum(signed(), stats.norm(0, 2).logpdf(grid), terms)


def test_a_row_that_bounds_a_count_is_refitted():
    y, sizes = np.array([3, 5, 4, 6, 2, 7, 1, 9]), np.arange(1, 61)

    @ub.model
    def serial_numbers():
        ub.observe("y", dist.DiscreteUniform(1, ub.latent("n", dist.DiscreteUniform(1, 60))), y)

    assert_near_sum(serial_numbers(), 0, np.where(y[:, None] <= sizes, -np.log(sizes), -np.inf))


def test_times_in_text_are_not_taken_in_alphabetical_order():
    with pytest.raises(ub.DataError, match="'Apr' sorts before 'Feb'"):
        ub.cross_validate(level(Y[:4]), by=["Jan", "Feb", "Mar", "Apr"], ahead=1)
    found = ub.cross_validate(level(Y[:2]), by=["2020-11", "2020-02"], ahead=1, seed=1)
    assert list(found.table.index) == ["2020-11"]


@pytest.mark.parametrize("folds", [None, 2])
def test_rows_are_paired_whatever_the_order_of_the_outcomes(folds):
    @ub.model
    def two(names):
        for name in names:
            ub.observe(name, dist.Normal(0, 1), {"a": X, "b": Y}[name])

    assert ub.compare([two("ab"), two("ba")], folds=folds, seed=1).diff_se.max() < 1e-9
