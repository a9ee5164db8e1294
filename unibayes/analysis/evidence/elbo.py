"""The ELBO of a variational fit, which is the log evidence less KL(q ‖ posterior)."""

from unibayes import results
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.analysis.evidence.from_draws import own_faults
from unibayes.density import Unconstrained
from unibayes.language import Model
from unibayes.results import Fit

VARIATIONAL = ("advi", "cavi")
# Full rank gives the tighter bound, and up to here it costs little more.
_MOST_COORDINATES_AT_FULL_RANK = 200


def suits_full_rank(model: Model) -> bool:
    return Unconstrained(model).size <= _MOST_COORDINATES_AT_FULL_RANK


def lower_bound(fit: Fit) -> Estimate:
    """It is never reliable as an evidence, since its standard error leaves out the KL."""
    attrs = results.attributes(fit)
    fault = (
        "It is a lower bound, and a difference of two bounds is no Bayes factor. Importance "
        f"weights raise it by {attrs['log_evidence_gap']:.3f}, and may fall short. Use 'auto'."
    )
    return Estimate(
        float(attrs["elbo"]), float(attrs["elbo_se"]), "elbo", (fault, *own_faults(fit))
    )
