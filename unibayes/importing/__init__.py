"""What importers share: a draft that checks itself, and the operations of other array libraries.

A translated value is a NumPy array while it is known, and an expression once it holds an unknown.
"""

from unibayes.importing import arrays, priors
from unibayes.importing.censored import Censored
from unibayes.importing.draft import Draft, naming_failures, until_verified
from unibayes.importing.functions import apply, choose
from unibayes.importing.links import with_link
from unibayes.importing.loops import scan
from unibayes.importing.series import as_markov
from unibayes.importing.translated import Translated
from unibayes.language.model import Mediators

__all__ = [
    "Censored",
    "Draft",
    "Mediators",
    "Translated",
    "apply",
    "arrays",
    "as_markov",
    "choose",
    "naming_failures",
    "priors",
    "scan",
    "until_verified",
    "with_link",
]
