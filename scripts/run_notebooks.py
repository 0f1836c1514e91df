"""Runs notebooks, and saves their outputs with no timestamps, so that a rerun changes little."""

import sys

import nbformat
from nbclient import NotebookClient

for path in sys.argv[1:]:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    for cell in notebook.cells:
        cell.metadata.clear()
    nbformat.write(notebook, path)
