"""Write a Bayesian model once, and run it on the native engine, PyMC or NumPyro."""

from unibayes import blocks, dist, gaussian, kernels, math
from unibayes.algorithms.integration.integrate import integrate
from unibayes.algorithms.partition import log_partition
from unibayes.algorithms.two_sample import mmd
from unibayes.analysis.checks.agreement import agreement
from unibayes.analysis.checks.coverage import coverage
from unibayes.analysis.checks.crosscheck import crosscheck
from unibayes.analysis.checks.kl_divergence import kl_divergence
from unibayes.analysis.checks.risk import risk
from unibayes.analysis.checks.sbc import calibrate
from unibayes.analysis.compare import compare
from unibayes.analysis.crossval.cross_validate import cross_validate
from unibayes.analysis.decision.confidence_intervals import confidence_interval
from unibayes.analysis.decision.credible_intervals import interval
from unibayes.analysis.decision.decide import decide
from unibayes.analysis.decision.estimators import estimate
from unibayes.analysis.effects.effects import effects
from unibayes.analysis.evidence.bayes_factor import bayes_factor, evidence
from unibayes.analysis.evidence.bic import bic
from unibayes.analysis.prediction.predict import predict
from unibayes.analysis.prediction.responsibilities import responsibilities
from unibayes.analysis.report.figures import plots
from unibayes.analysis.report.page import report
from unibayes.analysis.sensitivity.bayes_factor_curve import bayes_factor_curve
from unibayes.analysis.sensitivity.power_scaling import prior_sensitivity
from unibayes.blocks.formula.function import formula
from unibayes.dist.fisher_information import fisher_information
from unibayes.engine import backends
from unibayes.engine import requests as _requests
from unibayes.engine.requests import *
from unibayes.errors import (
    CheckpointError,
    DataError,
    DiagnosisWarning,
    InferenceError,
    ModelError,
    PluginWarning,
    UnibayesError,
    UnsupportedError,
)
from unibayes.importing.calls import as_likelihood, from_numpyro, from_pymc
from unibayes.inference.infer import infer
from unibayes.inference.queries import export, log_density, log_likelihood, sample_prior
from unibayes.inference.recover import recover
from unibayes.language import Model, data, deterministic, dim, factor, index, latent, observe
from unibayes.language.frozen import frozen
from unibayes.language.recorder import model
from unibayes.passes.conjugacy.posterior import conjugate
from unibayes.passes.fix import fix
from unibayes.passes.marginalize import marginalize
from unibayes.results import version as _version
from unibayes.results.diagnosis import diagnose
from unibayes.results.saving import save
from unibayes.results.summary import summary

__version__ = _version("unibayes")

__all__ = [
    "CheckpointError",
    "DataError",
    "DiagnosisWarning",
    "InferenceError",
    "Model",
    "ModelError",
    "PluginWarning",
    "UnibayesError",
    "UnsupportedError",
    "agreement",
    "as_likelihood",
    "backends",
    "bayes_factor",
    "bayes_factor_curve",
    "bic",
    "blocks",
    "calibrate",
    "compare",
    "confidence_interval",
    "conjugate",
    "coverage",
    "cross_validate",
    "crosscheck",
    "data",
    "decide",
    "deterministic",
    "diagnose",
    "dim",
    "dist",
    "effects",
    "estimate",
    "evidence",
    "export",
    "factor",
    "fisher_information",
    "fix",
    "formula",
    "from_numpyro",
    "from_pymc",
    "frozen",
    "gaussian",
    "index",
    "infer",
    "integrate",
    "interval",
    "kernels",
    "kl_divergence",
    "latent",
    "log_density",
    "log_likelihood",
    "log_partition",
    "marginalize",
    "math",
    "mmd",
    "model",
    "observe",
    "plots",
    "predict",
    "prior_sensitivity",
    "recover",
    "report",
    "responsibilities",
    "risk",
    "sample_prior",
    "save",
    "summary",
]
__all__ += _requests.__all__
