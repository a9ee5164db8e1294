import numpy as np
import pytest

import unibayes as ub
from support.fits import fit_with, predicted

numpyro = pytest.importorskip("numpyro")
jnp = pytest.importorskip("jax.numpy")
pytestmark = pytest.mark.long


def line(x, y=None, *, is_centred):
    b = numpyro.sample("b", numpyro.distributions.Normal(0, 1))
    with numpyro.plate("row", len(x)):
        mean = b * (x - x.mean() if is_centred else x - 2)
        numpyro.sample("y", numpyro.distributions.Normal(mean, 1), obs=y)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_new_rows_are_predicted_unless_their_statistic_would_be_taken_again(array):
    old, new = array([1.0, 2, 3]), array([5.0])
    fit = fit_with(ub.from_numpyro(line, old, np.zeros(3), is_centred=False), 4, b=10)
    assert (predicted(ub.from_numpyro(line, new, is_centred=False), fit, kind="mean") == 30).all()
    with pytest.raises(ub.ModelError, match="other new rows, through x"):
        ub.predict(ub.from_numpyro(line, new, is_centred=True), fit)
