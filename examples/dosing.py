"""Repeated oral doses in several subjects, each with their own clearance and schedule.

A dose enters the gut, is absorbed into the blood, and is cleared from there. The concentrations are
simulated. Run it as `python examples/dosing.py`.
"""

import numpy as np
import pandas as pd

import unibayes as ub
from unibayes import dist

SUBJECTS, VOLUME = 6, 10.0
HOURS = np.array([1.0, 3, 7, 14, 20, 26, 36])
TRUTH = {"absorption": 1.2, "typical": 0.15}


def concentrations(absorption, eliminations, dose_times, amounts):
    def subject(_, own):
        elimination, times, amount = own

        def change(y, t):
            gut, blood = y
            return [-absorption * gut, absorption * gut - elimination * blood]

        doses = (times, [amount, 0])  # All of a dose goes to the gut.
        path = ub.math.odeint(change, [0, 0], HOURS, start=0, doses=doses, rtol=1e-5, atol=1e-5)
        return 0.0, path[:, 1] / VOLUME

    # One small system for each subject is much cheaper than one large system for all.
    return ub.math.scan(subject, 0.0, (eliminations, dose_times, amounts))[1]


@ub.model
def population(dose_times, amounts, measured):
    absorption = ub.latent("absorption", dist.LogNormal(0, 0.5))
    typical, spread = (
        ub.latent("typical", dist.LogNormal(-2, 1)),
        ub.latent("spread", dist.HalfNormal(0.5)),
    )
    own = ub.latent("own", dist.Normal(ub.math.log(typical), spread), shape=len(amounts))
    expected = concentrations(absorption, ub.math.exp(own), dose_times, amounts)
    noise = ub.latent("noise", dist.HalfNormal(0.3))
    ub.observe("measured", dist.LogNormal(ub.math.log(expected), noise), measured)


def main() -> pd.DataFrame:
    rng = np.random.default_rng(1)
    dose_times = np.array([0, 12, 24]) + rng.uniform(0, 0.5, (SUBJECTS, 3))
    amounts = rng.choice([50.0, 100.0], SUBJECTS)
    eliminations = TRUTH["typical"] * rng.lognormal(0, 0.3, SUBJECTS)
    expected = concentrations(TRUTH["absorption"], eliminations, dose_times, amounts)
    measured = expected * rng.lognormal(0, 0.1, expected.shape)

    fit = ub.infer(population(dose_times, amounts, measured), seed=1, tune=300, draws=400)
    table = ub.summary(fit, list(TRUTH)).assign(truth=pd.Series(TRUTH))
    print(table.round(3))
    return table


if __name__ == "__main__":
    main()
