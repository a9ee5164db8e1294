"""Tell calm days from turbulent ones in a series of returns, with a hidden Markov model.

The returns are simulated. Run it as `python examples/regimes.py`.
"""

import numpy as np

import unibayes as ub
from unibayes import dist


def simulate(rng: np.random.Generator, days: int = 600) -> tuple[np.ndarray, np.ndarray]:
    regime = dist.MarkovChain([[0.98, 0.02], [0.05, 0.95]]).sample(days, seed=rng)
    return regime, rng.normal(0, np.array([0.7, 2.5])[regime])


@ub.model
def switching(returns):
    # The order names the regimes: 0 is the calmer.
    volatility = ub.latent("volatility", dist.LogNormal(0, 1), shape=2, ordered=True)
    transition = ub.latent("transition", dist.Dirichlet([[9, 1], [1, 9]]))
    regime = ub.latent("regime", dist.MarkovChain(transition), shape=len(returns))
    ub.deterministic("days_in_a_spell", 1 / (1 - ub.math.diag(transition)))
    ub.observe("returns", dist.Normal(0, volatility[regime]), returns)


def main() -> float:
    truth, returns = simulate(np.random.default_rng(1))
    # The forward algorithm sums the regimes out for NUTS, and they are drawn back afterwards.
    fit = ub.infer(switching(returns), seed=1)
    print(ub.summary(fit, ["volatility", "days_in_a_spell"]).round(2))

    is_turbulent = fit.posterior["regime"].mean(("chain", "draw")).values > 0.5
    share = float(np.mean(is_turbulent == truth))
    print(f"\nThe likelier regime is the true one on {share:.0%} of the days.")
    return share


if __name__ == "__main__":
    main()
