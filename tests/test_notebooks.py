import json
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def check_outputs(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning:" in output.get("text", "")]
    return outputs


def test_there_are_notebooks():
    assert NOTEBOOKS


@every_notebook
def test_it_runs_and_draws_without_a_warning(path, tmp_path, monkeypatch, request):
    if "import torch" in path.read_text(encoding="utf-8"):
        request.getfixturevalue("torch_in_children")
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel then shows its pictures inline
    notebook = nbformat.read(path, as_version=4)
    check_outputs(NotebookClient(notebook, timeout=300).execute(cwd=tmp_path))


@every_notebook
def test_it_reads_without_running(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1)), "run notebooks/refresh.py"
    for output in check_outputs(notebook):
        output.get("data", {}).pop("image/png", None)
        assert not re.search(r"(?<![\w/:.<])/\w+/\w+|site-packages", json.dumps(output)), "a path"
    for cell in notebook.cells:
        for link in re.findall(r"\]\((?!http)([\w./-]+)", cell.source):
            assert (path.parent / link).exists()
