import pytest
from jupyter_client.manager import run_kernel

CELL = """
import phenosift
with phenosift.connect() as lab:
    model = lab.select(phenosift.simulate(40, 200), "outcome", case="relapse", repeats=1, permutations=19)
display(phenosift.plots.roc(model))
model
"""


@pytest.mark.slow
def test_notebook_displays_progress_plot_and_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    messages = []
    with run_kernel() as kernel:
        reply = kernel.execute_interactive(CELL, output_hook=messages.append, timeout=300)
    assert reply["content"]["status"] == "ok", reply["content"]

    def join_output(message_type, mime_type):
        contents = [message["content"] for message in messages if message["msg_type"] == message_type]
        return "".join(content["data"].get(mime_type, "") for content in contents)

    assert "<progress value=" in join_output("update_display_data", "text/html")
    assert join_output("display_data", "image/png")
    assert "relapse" in join_output("execute_result", "text/html")
