import sys
from pathlib import Path

from hypergraph_ar.utils.dhg_compat import import_dhg


def test_import_dhg_needs_no_writable_home(tmp_path, monkeypatch):
    home = tmp_path / "file"  # Even root cannot create a directory in it.
    home.touch()
    monkeypatch.setenv("HOME", str(home))
    for name in [name for name in sys.modules if name.partition(".")[0] == "dhg"]:
        monkeypatch.delitem(sys.modules, name)
    assert import_dhg().Hypergraph(3, [(0, 1, 2)]).num_e == 1
    assert Path.home() == home
