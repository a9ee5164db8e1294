"""What a user sees in a real Jupyter kernel."""

import nbclient
import nbformat
import pytest

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("notebook")]

CELLS = {
    "fit": """
import unibayes as ub
from unibayes import dist
model = ub.model(lambda: ub.latent("<x>", dist.Normal(0, 1)))()
fit = ub.infer(model, seed=1)
""",
    "our figure": "ub.plots(fit)['forest']",
    "their figure": "import matplotlib.pyplot as plt\nplt.plot([1, 2]);",
    "model": "model",
    "diagnosis": "ub.diagnose(fit)",
    "evidence": "ub.evidence(model, fit, seed=1)",
}


@pytest.fixture(scope="module")
def outputs():
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MPLBACKEND")
        nbclient.execute(notebook, kernel_name="python3", startup_timeout=300)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_a_fit_shows_a_bar_and_no_warning(outputs):
    assert {output.output_type for output in outputs["fit"]} == {"display_data"}
    assert '<progress value="8000" max="8000">' in outputs["fit"][-1].data["text/html"]


@pytest.mark.parametrize("cell", ["our figure", "their figure"])
def test_figures_show_when_ours_was_the_first(outputs, cell):
    assert ["image/png" in output.get("data", {}) for output in outputs[cell]].count(True) == 1


@pytest.mark.parametrize("cell", ["model", "diagnosis", "evidence"])
def test_answers_have_a_display_in_which_names_stay_text(outputs, cell):
    page = outputs[cell][-1].data["text/html"]
    assert "<pre" in page
    assert "<x>" not in page
