"""The values that a discrete latent can take."""

from unibayes.dist.supports import Integers
from unibayes.graph import numbers_of
from unibayes.language import Latent

_LONGEST_RANGE = 2**16


def finite_range(latent: Latent) -> range | None:
    """A known range that holds every value of a discrete latent, if it has a short one."""
    support = latent.prior.support
    if not isinstance(support, Integers):
        return None
    lower, upper = numbers_of(support.lower), numbers_of(support.upper)
    if lower is None or upper is None or not upper.max() - lower.min() < _LONGEST_RANGE:
        return None
    return range(int(lower.min()), int(upper.max()) + 1)
