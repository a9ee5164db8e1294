"""What to try for each problem of a Markov chain.

A remedy is offered only if the library would accept it for this fit, and it is not in force.
"""

import numpy as np

from unibayes import results
from unibayes.results import Fit

_HIGHEST_TARGET = 0.99
_DEEPEST_TREE = 20
_MOST_UNKNOWNS_FOR_SMC = 300


class Remedies:
    """A fit from another library says nothing of its options, so it gets the general advice."""

    def __init__(self, fit: Fit, least_ess: int) -> None:
        attrs, posterior = results.attributes(fit), results.group(fit, "posterior")
        self._least_ess, self._method = least_ess, attrs.get("method")
        self._backend = attrs.get("backend")
        self._settings = results.json_attribute(fit, "settings", {})
        self._target = attrs.get("target_accept_used", self._settings.get("target_accept"))
        self._variables = {name: posterior.variables[name] for name in posterior.data_vars}
        latents = [x for x in self._variables.values() if x.attrs.get("role") != "deterministic"]
        self._is_continuous = not any(np.issubdtype(x.dtype, np.integer) for x in latents)
        count = posterior.sizes.get("chain", 1) * posterior.sizes.get("draw", 1)
        self._unknowns = sum(x.size for x in latents) / max(count, 1)

    def frozen(self, variable: str, is_whole: bool) -> str:
        if not is_whole:
            return "Start elsewhere with `init=`, and look for a jump or a spike in the density"
        check = "start it elsewhere with `init=`"
        if self._variables[variable].attrs.get("can_be_summed_out", self._method is None):
            check = "sum it out with `ub.marginalize`"
        return f"That is right only if the data leave no doubt of its value. To be sure, {check}"

    def lost_chain(self) -> str:
        return (
            "It has not found the posterior's bulk. Give `init=` near the others, or raise `tune`"
        )

    def several_modes(self) -> str:
        can_temper = self._is_continuous and self._unknowns <= _MOST_UNKNOWNS_FOR_SMC
        smc = "`ub.SMC`" + " on the native back end" * (self._backend != "native")
        return _either(
            "if the chains sit in modes that only relabel a mixture, order its components",
            f"weigh the modes with {smc}" if can_temper else "raise `tune` and `draws`",
        )

    def slow_mixing(self) -> str:
        longer = "raise `draws`"
        if (self._settings.get("target_ess", np.inf) or 0) < 2 * self._least_ess:
            longer = f"run on with `target_ess={2 * self._least_ess}`"
        is_a_walk = self._method == "metropolis" and self._is_continuous
        return _either(longer, "use `ub.NUTS`" * is_a_walk, self._coordinates())

    def divergences(self, variable: str) -> str:
        shorter = "raise `target_accept`" if self._method is None else ""
        if self._method == "nuts" and (self._target or 0) < _HIGHEST_TARGET:
            shorter = f"try `target_accept={_HIGHEST_TARGET}`"
        look = f"look near {variable!r} for a jump in the density, or a scale that can reach zero"
        return _either(self._coordinates(), look, shorter)

    def depth(self) -> str:
        can_deepen = self._settings.get("max_depth", _DEEPEST_TREE) < _DEEPEST_TREE
        return _either(
            "raise `max_depth`" * can_deepen,
            "give tighter priors to latents that the data cannot tell apart",
        )

    def bfmi(self) -> str:
        return _either(self._coordinates(), "give it a lighter-tailed prior")

    def _coordinates(self) -> str:
        """NUTS and a random walk choose a hierarchy's coordinates, unless they were forced."""
        chooses = self._method in ("nuts", "metropolis") and not self._settings.get("proposal")
        for name, x in self._variables.items():
            if chooses and "noncentered" in x.attrs:
                option = f"`noncentered={bool(x.attrs['noncentered'])}`"
                return f"if you gave {name!r} {option}, leave it out to have coordinates chosen"
            if self._method == "gibbs" and x.attrs.get("can_be_noncentred"):
                return f"give {name!r} `noncentered=True`"
        return ""


def _either(*remedies: str) -> str:
    text = "; or ".join(filter(None, remedies))
    return text[0].upper() + text[1:]
