"""A function that is called again reads its globals as it did, and a fit keeps no more of them."""

import functools
import gc
import json
import pickle
import sys
import threading
import tracemalloc
import types

import numpy as np
import pandas as pd
import pytest

import unibayes as ub
from support.fits import fit_with, predicted
from unibayes import dist
from unibayes.language.captured import captured_data

OLD = np.array([1.0, 2.0, 6.0])


def line(x, y):
    """Its frozen statistic has `predict` call the function again, and keep that model."""
    x = np.asarray(x, float)
    ub.frozen("size", len(x))
    ub.observe("y", dist.Normal(ub.latent("b", dist.Normal(0, 10)) * x, 1), y)


def script(text, name="script", **names):
    module = types.ModuleType(name)
    vars(module).update(names, line=line)
    exec(text, vars(module))
    return module


def fit_of(model, *more):
    return fit_with(model(OLD, np.zeros(3), *more), 4, b=1)


def means(model, fit):
    return predicted(model, fit, kind="mean")[0, 0].tolist()


def test_a_helper_may_set_a_global():
    text = "def load(x):\n global rows\n rows = 2 * x\ndef f(x, y=None): load(x); line(rows * k, y)"
    model = ub.model(script(text, k=np.ones(1)).f)
    assert means(model(np.array([4, 5])), fit_of(model)) == [8, 10]


def test_a_helper_may_set_an_enclosed_variable():
    rows = None

    def load(x):
        nonlocal rows
        rows = 2 * x

    model = ub.model(lambda x, y=None: load(x) or line(rows, y))
    assert means(model(np.array([4, 5])), fit_of(model)) == [8, 10]


def test_a_decorator_may_enclose_the_name_of_a_parameter():
    def counted(function, k=100):
        return functools.wraps(function)(lambda *args: k and function(*args))

    model = ub.model(counted(lambda x, y, k: line(k * x, y)))
    assert means(model(np.array([4, 5]), None, 2), fit_of(model, 2)) == [8, 10]


@pytest.mark.parametrize("later", ["k = 10", "k = print", "del k"])
def test_a_recursive_helper_reads_a_global_as_it_was(later):
    text = "def power(n): return k * power(n - 1) if n else 1\n"
    module = script(text + "def f(x, y=None): line(power(2) * x, y)", k=2)
    model = ub.model(module.f)
    fit, new = fit_of(model), model(np.array([4, 5]))
    exec(later, vars(module))
    assert means(new, fit) == [16, 20]


def test_a_helper_that_is_passed_is_still_the_global_one():
    text = "def scaled(x): return k * x\n"
    text += "def f(x, y, link): line(link(x) if link is scaled else x, y)"
    module = script(text, k=np.array([2]))
    model = ub.model(module.f)
    fit = fit_of(model, module.scaled)
    assert means(model(np.array([4, 5]), None, module.scaled), fit) == [8, 10]


def test_a_default_may_be_compared_with_its_global():
    text = "def f(x, y=None, w=PLAIN): line(x if w is PLAIN else 0 * x, y)"
    model = ub.model(script(text, PLAIN=np.ones(7)).f)
    assert means(model(np.array([4, 5])), fit_of(model)) == [4, 5]


def test_each_helper_is_visited_once():
    steps = (f"def f{i}(): return f{i + 1}(), g{i + 1}()\ng{i} = lambda: f{i}()" for i in range(60))
    assert captured_data(script("\n".join(steps) + "\nf60 = lambda: k", k=1).f0) == {"k": 1}


def test_a_default_of_a_helper_is_held_to_the_rule():
    def model(x, y=None):
        def read(x=x):
            return x - np.median(x)

        return ub.model(lambda y: line(read(), y))(y)

    with pytest.raises(ub.ModelError, match="depends on the other new rows"):
        ub.predict(model(np.array([4.0, 5])), fit_of(model))


def test_a_fit_records_only_the_parts_that_are_read():
    module = script(
        "def f(x, y=None): line((x - df.x.mean()) * cfg['unit'] * study.notes['k'][0], y)",
        df=pd.DataFrame({"x": OLD, "secret": pd.Categorical(["Ann", "Bo", "Cy"])}),
        cfg={"unit": 2, "secret": ["hunter2"]},
        study=types.SimpleNamespace(secret=OLD, notes={"k": [1], "secret": [1]}),
    )
    model = ub.model(module.f)
    record = (fit := fit_of(model)).posterior.attrs["inputs"]
    assert "df['x']" in json.loads(record)["columns"]
    assert "secret" not in record
    assert "Ann" not in record
    assert means(model(np.array([4, 5])), fit) == [2, 4]


def test_a_method_keeps_only_the_fields_that_it_reaches():
    class Study:
        def __init__(self):
            self.x, self.secret = OLD, OLD

        @property
        def centre(self):
            return self.x.mean()

        def centred(self, x):
            return x - self.centre

        def model(self, x, y=None):
            line(self.centred(x), y)

    study = Study()
    model = ub.model(study.model)
    fit, new = fit_of(model), model(np.array([4, 5]))
    study.x = None
    assert "secret" not in fit.posterior.attrs["inputs"]
    assert means(new, fit) == [1, 2]


def test_a_global_object_is_neither_changed_nor_closed():
    class Store:
        def __init__(self):
            self.rows, self.log = [1.0, 2.0], []

        def first(self):
            return vars(self)["rows"][0]

    class Closing(Store):
        def __del__(self):
            closed.add(id(self))

    class Single(Store):
        def __copy__(self):
            return self

    closed, a, b = set(), Closing(), Single()
    rows, model = b.rows, ub.model(lambda x, y=None: line(x * a.first() * b.first(), y))
    assert means(model(np.array([4, 5])), fit_of(model)) == [4, 5]
    gc.collect()
    assert not closed
    assert b.rows is rows


def test_models_share_a_large_global():
    module = script("def f(x, y=None): line(x * big[0, 0], y)", big=np.ones((2**19, 4)))
    model = ub.model(module.f)
    fit = fit_of(model)
    means(model(OLD + 1), fit)
    tracemalloc.start()
    new = model(np.array([4, 5]))
    found, (_, peak) = means(new, fit), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == [4, 5]
    assert peak < module.big.nbytes / 2
    module.big *= 2
    with pytest.raises(ub.ModelError, match="'big' was changed in place"):
        ub.predict(new, fit)


def test_a_pickle_keeps_its_function_if_a_module_holds_a_lock(monkeypatch):
    text = "def unit(): return cfg.get('unit')"
    helpers = script(text, "helpers", cfg={"unit": 2, "lock": threading.Lock()})
    monkeypatch.setitem(sys.modules, "helpers", helpers)
    model = ub.model(lambda x, y=None: line(x * helpers.unit(), y))
    assert means(pickle.loads(pickle.dumps(model(np.array([4, 5])))), fit_of(model)) == [8, 10]
