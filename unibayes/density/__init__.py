"""From a model to its densities: terms, unconstrained coordinates, starts and forward draws."""

from unibayes.density.forward import Settings, draw_outcomes, draw_prior
from unibayes.density.incomplete import Part, parts_of
from unibayes.density.lowering import Lowering, shared_code_note, unused_name
from unibayes.density.starts import Starts
from unibayes.density.terms import (
    Term,
    as_point,
    explain,
    log_joint,
    log_orderings,
    or_minus_infinity,
    require_likelihood,
    term_of,
    terms,
    why_no_likelihood,
)
from unibayes.density.unconstrained import Coordinates, Unconstrained

__all__ = [
    "Coordinates",
    "Lowering",
    "Part",
    "Settings",
    "Starts",
    "Term",
    "Unconstrained",
    "as_point",
    "draw_outcomes",
    "draw_prior",
    "explain",
    "log_joint",
    "log_orderings",
    "or_minus_infinity",
    "parts_of",
    "require_likelihood",
    "shared_code_note",
    "term_of",
    "terms",
    "unused_name",
    "why_no_likelihood",
]
