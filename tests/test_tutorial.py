"""The tutorial notebook runs in a real kernel, with a scripted server in place of its model."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

import duologue

TUTORIAL = Path(__file__).parents[1] / "examples/tutorial.ipynb"


def test_it_goes_from_an_episode_to_a_comparison(server, tmp_path):
    notebook = nbformat.read(TUTORIAL, as_version=4)
    (first,) = (cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"])
    model = {"backend": "openai", "model": "agent", "base_url": server.url}
    first.source = f"model = {model}"
    notebook.cells.append(nbformat.v4.new_code_cell("import sys; assert 'ray' not in sys.modules"))
    # Over files and not ports, so that nothing listens on the network.
    client = NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}})
    client.km = client.create_kernel_manager()
    client.km.transport, client.km.ip = "ipc", str(tmp_path / "kernel")
    client.execute(cleanup_kc=True)

    outputs = [one for cell in notebook.cells for one in cell.get("outputs", ())]
    pages = [one.data["text/html"] for one in outputs if one.output_type == "execute_result"]
    expected = ["ended by max_turns", "Judge small", "scores", "plain+edited", "complete", "mine"]
    assert [text in page for text, page in zip(expected, pages, strict=True)] == [True] * 6
    assert duologue.open_run(tmp_path / "runs/tutorial").counts["play"].ok == 2 * 3 * 2
