import warnings

import pytest


@pytest.fixture
def plain_pytensor():
    """PyTensor with few rewrites and no compiler, and with float64 for its small constants too."""
    pytensor = pytest.importorskip("pytensor")
    mode = pytensor.compile.mode.Mode("py", "o1")
    flags = pytensor.config.change_flags(mode=mode, cxx="", cast_policy="numpy+floatX")
    with flags, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pymc|pytensor|bambi")
        yield
