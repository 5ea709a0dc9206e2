"""Run notebooks and store their outputs: ``python notebooks/refresh.py [NOTEBOOK ...]``."""

import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb"))):
    notebook, started = nbformat.read(path, as_version=4), time.perf_counter()
    # Time stamps in the cells would change every file at every run.
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(cwd=path.parent)
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.perf_counter() - started:.0f} s")
