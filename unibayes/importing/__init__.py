"""What importers share: a draft that checks itself, and the operations of other array libraries.

A translated value is a NumPy array while it is known, and an expression once it holds an unknown.
"""

from unibayes.importing import arrays
from unibayes.importing.draft import Draft, naming_failures, until_verified
from unibayes.importing.functions import FUNCTIONS
from unibayes.importing.links import with_link
from unibayes.importing.loops import scan
from unibayes.importing.translated import Translated

__all__ = [
    "FUNCTIONS",
    "Draft",
    "Translated",
    "arrays",
    "naming_failures",
    "scan",
    "until_verified",
    "with_link",
]
