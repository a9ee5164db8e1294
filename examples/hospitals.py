"""Deaths after heart surgery on babies in twelve hospitals: fit, cross-check, compare, report.

The table is the "Surgical" example of Spiegelhalter, Thomas, Best and Gilks, BUGS 0.5 Examples,
Volume 1. Run it as `python examples/hospitals.py [folder for the report, plots and fit]`.
"""

import sys
from pathlib import Path

import unibayes as ub
from unibayes import dist

HOSPITALS = list("ABCDEFGHIJKL")
OPERATIONS = [47, 148, 119, 810, 211, 196, 148, 215, 207, 97, 256, 360]
DEATHS = [0, 18, 8, 46, 8, 13, 9, 31, 14, 8, 29, 24]


@ub.model
def varying(hospital, operations, deaths=None):
    h = ub.index("hospital", hospital)
    mu = ub.latent("mu", dist.Normal(-2, 1.5))
    tau = ub.latent("tau", dist.HalfNormal(1))
    log_odds = ub.latent("log_odds", dist.Normal(mu, tau), dims="hospital")
    ub.deterministic("risk", ub.math.sigmoid(log_odds), dims="hospital")
    n = ub.data("operations", operations)
    ub.observe("deaths", dist.Binomial(n, logits=log_odds[h]), deaths)


@ub.model
def pooled(operations, deaths=None):
    mu = ub.latent("mu", dist.Normal(-2, 1.5))
    ub.observe("deaths", dist.Binomial(operations, logits=mu), deaths)


@ub.model
def separate(hospital, operations, deaths=None):
    h = ub.index("hospital", hospital)
    log_odds = ub.latent("log_odds", dist.Normal(-2, 1.5), dims="hospital")
    ub.observe("deaths", dist.Binomial(operations, logits=log_odds[h]), deaths)


def main(folder: Path) -> None:
    model = varying(HOSPITALS, OPERATIONS, DEATHS)
    print(model, end="\n\n")

    fit = ub.infer(model, seed=1)
    print(ub.summary(fit, ["mu", "tau", "risk"]).round(3).to_string(), end="\n\n")
    print(ub.diagnose(fit), end="\n\n")
    figures = ub.plots(fit)

    check = None
    if others := [name for name in ("pymc", "numpyro") if name in ub.backends()]:
        check = ub.crosscheck(model, against=others, seed=1)
        print(check, end="\n\n")
        figures |= {f"crosscheck_{name}": figure for name, figure in ub.plots(check).items()}

    evidence = ub.evidence(model, fit, seed=1)
    print(evidence, end="\n\n")
    rivals = [pooled(OPERATIONS, DEATHS), separate(HOSPITALS, OPERATIONS, DEATHS)]
    table = ub.compare([model, *rivals], {"varying": fit}, seed=1)
    print(table.drop(columns="notes").round(3).to_string())
    for name, notes in table.notes.items():
        for note in notes.splitlines():
            print(f"{name}: {note}")
    figures |= ub.plots(table)

    print("", ub.prior_sensitivity(fit), sep="\n", end="\n\n")
    curve = ub.bayes_factor_curve(model, rivals[0], widths=[0.1, 0.3, 1, 3, 10], seed=1)
    print(curve)
    figures |= ub.plots(curve)

    folder.mkdir(parents=True, exist_ok=True)
    ub.save(fit, folder / "fit.nc")
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=100)
    page = folder / "report.html"
    extras = {"comparison": table, "crosscheck": check, "evidence": evidence, "prior_width": curve}
    ub.report(fit, page, model=model, **extras)
    print(f"\nWrote {page}, the fit and {len(figures)} plots.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "output"))
