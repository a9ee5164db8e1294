"""Forecast a year of monthly demand from a trend and seasons, and check it on the year held out.

The series is simulated. Run it as `python examples/forecast.py`, which also saves forecast.png.
"""

import numpy as np
import pandas as pd

import unibayes as ub
from unibayes import dist


def simulate(rng: np.random.Generator, months: int = 96) -> pd.DataFrame:
    level = 100 + np.cumsum(0.4 + rng.normal(0, 1.5, months))
    dates = pd.date_range("2018-01-01", periods=months, freq="MS")
    season = 12 * np.sin(np.pi * dates.month / 6) + 5 * np.cos(np.pi * dates.month / 3)
    demand = level + season.to_numpy() + rng.normal(0, 2, months)
    demand[40:45] = np.nan  # The records of five months were lost.
    return pd.DataFrame({"month": dates, "demand": demand})


@ub.model
def structural(month, demand):
    ub.dim("month", month)
    level_sd, noise = (ub.latent(x, dist.HalfNormal(5)) for x in ("level_sd", "noise"))
    slope_sd, season_sd = (ub.latent(x, dist.HalfNormal(0.2)) for x in ("slope_sd", "season_sd"))
    trend = dist.LocalTrend(
        level_sd, slope_sd, init=dist.Normal(100, 50), init_slope=dist.Normal(0, 2)
    )
    seasons = dist.Seasonal(12, season_sd, init=dist.Normal(0, 20), harmonics=2)
    mean = ub.latent("level", trend, dims="month") + ub.latent("season", seasons, dims="month")
    ub.observe("demand", dist.Normal(mean, noise), demand, dims="month")


def main(picture: str | None = None) -> pd.DataFrame:
    table = simulate(np.random.default_rng(1))
    past, ahead = table[:-12], table[-12:].copy()
    # The Kalman filter integrates the level and the season out, so NUTS has four unknowns.
    fit = ub.infer(structural(past.month, past.demand), seed=1)

    # The fitted months stay in the model, and the months to forecast follow as missing values.
    padded = past.demand.reindex(table.index)
    forecast = ub.predict(structural(table.month, padded), fit, seed=1)
    ahead["forecast"] = ub.estimate(forecast, "demand")[-12:]
    ahead[["lower", "upper"]] = ub.interval(forecast, "demand", 0.9, "eti")[-12:]
    print(ahead.to_string(index=False, float_format="{:.1f}".format))
    inside = ahead.demand.between(ahead.lower, ahead.upper).sum()
    print(f"\nThe 90% intervals hold {inside} of the 12 months that were held out.")
    if picture:
        ub.plots(forecast)["forecast"].savefig(picture)
    return ahead


if __name__ == "__main__":
    main("forecast.png")
