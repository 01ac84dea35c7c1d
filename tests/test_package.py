import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import rtiplan as rp

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_importing_loads_nothing_heavy():
    heavy = {"pandas", "scipy", "numba", "networkx", "matplotlib", "xarray"}
    code = f"import sys, rtiplan.cli; print(set(sys.modules) & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", rp.__all__)
def test_each_public_name_loads_and_is_in_the_manual(name):
    assert getattr(rp, name).__name__ == name
    pages = [ROOT / "docs/api.md", *(ROOT / "docs/api").glob("*.md")]
    assert any(re.search(rf"`{name}\b", page.read_text(encoding="utf-8")) for page in pages)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if b"```python" in p.read_bytes()], ids=lambda p: p.name
)
def test_the_manuals_code_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(blocks), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_the_examples_run(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
