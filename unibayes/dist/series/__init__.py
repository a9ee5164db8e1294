"""Named series. Each is a `Markov`, with time along the first axis and groups along the others."""

from unibayes.dist.series.arma import AR, ARMA, RandomWalk
from unibayes.dist.series.chain import MarkovChain
from unibayes.dist.series.stationary import Stationary
from unibayes.dist.series.structural import LocalTrend, Seasonal

__all__ = ["AR", "ARMA", "LocalTrend", "MarkovChain", "RandomWalk", "Seasonal", "Stationary"]
