"""`lint-imports` checks only what its contract lists, so the list must be whole and make no exception."""

import pkgutil
import tomllib

from tests.support import ROOT


def test_every_module_has_a_layer_and_no_import_is_excused():
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]
    layered = {name for layer in linter["contracts"][0]["layers"] for name in layer.split(" | ")}
    members = {member.name for member in pkgutil.iter_modules([str(ROOT / "ganforge")], "ganforge.")}
    assert members - layered == {"ganforge.__main__"}
    assert not any("ignore_imports" in contract for contract in linter["contracts"])
    assert not linter.get("exclude_type_checking_imports")
