"""The product never phones home."""

import subprocess
import sys

from labelled_scenes import write_scene
from small_models import small_model

from evseg.models.checkpoint import save_model

# Python reports its own sockets as they are made. A library's native ones would still be open at the end.
WATCHED = """
import os, sys, evseg, psutil
made = []
sys.addaudithook(lambda event, _: made.append(event) if event.startswith("socket.") else None)
evseg.segment("scene.h5", "out", model="model.safetensors", events=True, device="cpu")
evseg.segment("scene.h5", "exported", device="cpu")
runtimes = {"openvino", "huggingface_hub"} & set(sys.modules)
print(made, psutil.Process().net_connections(), runtimes, os.environ["ORT_DISABLE_TELEMETRY"])
"""


def test_segment_opens_no_connection(tmp_path):
    write_scene(tmp_path / "scene.h5")
    save_model(small_model("kwyaf"), tmp_path / "model.safetensors")
    seen = subprocess.check_output([sys.executable, "-c", WATCHED], cwd=tmp_path, text=True)
    assert seen.strip() == "[] [] set() 1"
    assert (tmp_path / "out/masks/000000.png").exists()
