"""A translation in which NumPyro's discrete Gibbs sampler is right."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as nd

from unibayes.extend import Latent, Lowering, finite_range, shared_code_note, term_of, unused_name
from unibayes_numpyro.to_numpyro import Translation


class WithCodes(Translation):
    """Each discrete latent is a shifted code: that sampler takes every support to start at 0."""

    codes: tuple[str, ...] = ()
    """The names of their sample sites, which a call fills."""

    def _latent(self, site: Latent, lower: Lowering) -> None:
        if not site.is_discrete:
            return super()._latent(site, lower)
        values, name = finite_range(site), unused_name(self._model, f"{site.name}_code")
        assert values is not None
        code = numpyro.sample(name, nd.Categorical(logits=jnp.zeros((*site.shape, len(values)))))
        lower.bind(site.value, numpyro.deterministic(site.name, code + float(values.start)))
        self._factor(site, "prior", lower(term_of(site).total()))
        self.codes = tuple(dict.fromkeys([*self.codes, name]))
        self.starts[name] = site.value - values.start
        self.notes[site.name] = shared_code_note(site, site.prior)
        return None
