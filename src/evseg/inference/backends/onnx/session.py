"""A graph, ready to run in ONNX Runtime with its telemetry off."""

import os
from collections.abc import Mapping

import numpy as np

from evseg.core.errors import InputError
from evseg.core.runtime.threads import WORKERS
from evseg.models.onnx_file import Graph

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The library reads it as it loads.

import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows has a second channel, which only this call closes.

# One arena serves all our sessions, and grows by no more than is asked. Their own would each double.
_ARENA = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
onnxruntime.create_and_register_allocator(
    onnxruntime.OrtMemoryInfo("Cpu", _ARENA, 0, onnxruntime.OrtMemType.DEFAULT),
    onnxruntime.OrtArenaCfg({"arena_extend_strategy": 1}),
)

Arrays = Mapping[str, np.ndarray]
_FATAL_ONLY = 4


def cores() -> int:
    """OMP_NUM_THREADS limits them, as it does torch's."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit) or WORKERS, WORKERS) if limit.isdecimal() else WORKERS


class Session:
    """Several threads may call it at once. `threads` - 1 more help whichever of them have work to share."""

    def __init__(self, model: Graph, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
        options.enable_mem_pattern = False  # It would hold a second copy of the activations' memory.
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Between windows, a spinning thread would take a core from reading and writing.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # Its errors share no narrower class.
            raise InputError(f"ONNX Runtime cannot run this model ({error}). Export it again.") from error

    def __call__(self, values: Arrays) -> list[np.ndarray]:
        """The graph's outputs."""
        return self._session.run(None, values)
