import numpy as np
import pytest

import unibayes as ub
from support.fits import fit_with, predicted

pm = pytest.importorskip("pymc")
pytestmark = pytest.mark.long


@pytest.mark.parametrize("is_centred", [False, True])
def test_new_data_are_predicted_unless_their_statistic_would_be_taken_again(is_centred):
    with pm.Model() as model:
        x = pm.Data("x", np.array([[1.0, 0], [2, 1], [3, 5]]))
        b = pm.Normal("b", 0, 1 / x.std())
        total = (x - x.mean(0) if is_centred else x).sum(1)
        pm.Normal("y", b * total, 1, observed=[1.0, 2, 3], shape=x.shape[0])
    fit = fit_with(ub.from_pymc(model), 4, b=10)
    assert predicted(model, fit).shape == (2, 2, 3)
    pm.set_data({"x": np.array([[5.0, 1], [6, 1]])}, model=model)
    if is_centred:
        with pytest.raises(ub.ModelError, match="statistic of 'x'"):
            ub.predict(model, fit)
    else:
        assert (predicted(model, fit, kind="mean") == [60, 70]).all()
