"""The modelling language: verbs that declare a model, and the record that they leave."""

from unibayes.language.dimensions import dim, index
from unibayes.language.importers import require_model
from unibayes.language.model import (
    Data,
    Deterministic,
    Factor,
    Latent,
    Model,
    Outcome,
    Site,
)
from unibayes.language.verbs import data, deterministic, factor, latent, observe

__all__ = [
    "Data",
    "Deterministic",
    "Factor",
    "Latent",
    "Model",
    "Outcome",
    "Site",
    "data",
    "deterministic",
    "dim",
    "factor",
    "index",
    "latent",
    "observe",
    "require_model",
]
