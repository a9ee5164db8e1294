"""Stacking: the mixture of models that best predicts data left out (Yao and others 2018).

maximise Σ_i log Σ_k w_k p_ik over the simplex, with p_ik model k's predictive density of unit i
"""

import numpy as np
from scipy import special


def stacking_weights(terms: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """From log predictive densities with the axes (unit, model). Equal models share alike."""
    from scipy import optimize

    is_told = terms.max(1) > -np.inf
    densities, shares = special.softmax(terms[is_told], 1), copies[is_told] / copies[is_told].sum()

    # Less the sum of the weights, the objective needs no constraint: its maximum sums to one.
    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixture = densities @ weights
        return weights.sum() - shares @ np.log(mixture), 1 - (shares / mixture) @ densities

    count = terms.shape[1]
    weights = optimize.minimize(
        cost,
        np.full(count, 1 / count),
        jac=True,
        method="L-BFGS-B",
        bounds=[(1e-12, None)] * count,
        options={"ftol": 1e-15, "gtol": 1e-10},
    ).x
    return np.round(weights / weights.sum(), 10)
