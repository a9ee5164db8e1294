import numpy as np
import pytest
from scipy.linalg import helmert

import unibayes as ub
from support.families import COV
from support.numerics import build, finite_difference
from unibayes import dist
from unibayes.density import Settings, Unconstrained, log_joint

WHOLE = np.ravel
CASES = {
    "positive": (dist.HalfNormal(1), {"shape": 2}, WHOLE),
    "below": (dist.Flat(upper=2), {"shape": 2}, WHOLE),
    "interval": (dist.Uniform([0, -3], 2), {}, WHOLE),
    "mixed bounds": (
        dist.Flat(lower=[0, -np.inf, 1, -np.inf], upper=[1, 0, np.inf, np.inf]),
        {},
        WHOLE,
    ),
    "ordered": (dist.Normal(0, 1), {"shape": (2, 3), "ordered": True}, WHOLE),
    "ordered below": (dist.Flat(upper=2), {"shape": 3, "ordered": True}, WHOLE),
    "ordered interval": (dist.Beta(2, 2), {"shape": 3, "ordered": True}, WHOLE),
    "ordered noncentered": (
        dist.Normal(1, 3),
        {"shape": 3, "ordered": True, "noncentered": True},
        WHOLE,
    ),
    "simplex": (dist.Dirichlet(np.ones((2, 4))), {}, lambda x: x[:, :-1].ravel()),
    "covariance": (dist.Wishart(4, scale=COV), {}, lambda x: x[np.tril_indices(3)]),
    "correlation": (dist.LKJCholesky(4, 2), {}, lambda x: x[np.tril_indices(4, -1)]),
    "correlation matrix": (dist.LKJCorrelation(4, 2), {}, lambda x: x[np.tril_indices(4, -1)]),
    "zero sum": (dist.ZeroSumNormal(4, [1, 2]), {}, lambda x: (x @ helmert(4).T).ravel()),
    "noncentered zero sums": (
        dist.ZeroSumNormal((3, 4), 2),
        {"noncentered": True},
        lambda x: (helmert(3) @ x @ helmert(4).T).ravel(),
    ),
    "noncentered transformed": (
        dist.Transformed(dist.Normal(0, 1), np.exp, np.log, loc=[1, 2], scale=3),
        {"noncentered": True},
        WHOLE,
    ),
    "noncentered t": (dist.StudentT(3, [1, 2], 3), {"noncentered": True}, WHOLE),
    "noncentered log": (dist.LogNormal([1, 2], 0.3), {"noncentered": True}, WHOLE),
    "noncentered scale": (dist.Gamma(2, rate=[3, 4]), {"noncentered": True}, WHOLE),
    "noncentered vector": (
        dist.MvNormal(1, precision=COV),
        {"shape": (2, 3), "noncentered": True},
        WHOLE,
    ),
    "noncentered vector t": (dist.MvStudentT(4, 1, scale=COV), {"noncentered": True}, WHOLE),
}


@pytest.mark.parametrize("case", CASES)
def test_coordinates_invert_and_have_the_right_jacobian(case):
    prior, options, free_part = CASES[case]
    model = build(lambda: ub.latent("x", prior, **options))
    space = Unconstrained(model)
    u = np.random.default_rng(1).normal(size=space.size)
    x = space.constrain(u)
    log_jacobian, log_prior = space.evaluate([space.log_jacobian, space.log_prior], u)
    jacobian = finite_difference(lambda v: free_part(space.constrain(v)["x"]), u)
    (plain,) = Settings(model, {"x": x["x"][None]}, 1).evaluate(log_joint(model))

    np.testing.assert_allclose(space.unconstrain(x), u, atol=1e-9)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)
    assert log_prior - log_jacobian == pytest.approx(plain)
