"""What an install declares. `.ci/run` makes the installs themselves."""

import runpy

from support.shared import ROOT


def test_the_lowest_versions_are_all_pinned_and_can_write_a_result(capsys):
    runpy.run_path(str(ROOT / ".ci" / "lowest.py"))
    lines = capsys.readouterr().out.splitlines()
    pins = dict(line.partition(";")[0].split("==") for line in lines)
    assert all(version[:1].isdigit() for version in pins.values())
    # ArviZ 0.23 saves through h5netcdf, which no longer brings h5py with it.
    assert "h5py" in pins
