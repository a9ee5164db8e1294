"""Probability distributions: immutable values that work on numbers and in models alike."""

from unibayes.dist import (
    bounded,
    categories,
    counts,
    custom,
    flat,
    jeffreys,
    markov,
    matrices,
    mixture,
    positive,
    real,
    series,
    simulator,
    supports,
    transformed,
    truncated,
    unnormalized,
    vectors,
    zero_inflated,
    zero_sum,
)
from unibayes.dist.base import Distribution, parameter
from unibayes.dist.bounded import *
from unibayes.dist.categories import *
from unibayes.dist.counts import *
from unibayes.dist.custom import *
from unibayes.dist.flat import *
from unibayes.dist.jeffreys import *
from unibayes.dist.markov import *
from unibayes.dist.matrices import *
from unibayes.dist.mixture import *
from unibayes.dist.positive import *
from unibayes.dist.real import *
from unibayes.dist.series import *
from unibayes.dist.simulator import *
from unibayes.dist.transformed import *
from unibayes.dist.truncated import *
from unibayes.dist.unnormalized import *
from unibayes.dist.vectors import *
from unibayes.dist.zero_inflated import *
from unibayes.dist.zero_sum import *

__all__ = ["Distribution", "parameter", "supports"]
__all__ += bounded.__all__
__all__ += categories.__all__
__all__ += counts.__all__
__all__ += custom.__all__
__all__ += flat.__all__
__all__ += jeffreys.__all__
__all__ += markov.__all__
__all__ += matrices.__all__
__all__ += mixture.__all__
__all__ += positive.__all__
__all__ += real.__all__
__all__ += series.__all__
__all__ += simulator.__all__
__all__ += transformed.__all__
__all__ += truncated.__all__
__all__ += unnormalized.__all__
__all__ += vectors.__all__
__all__ += zero_inflated.__all__
__all__ += zero_sum.__all__
