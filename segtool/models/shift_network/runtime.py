"""The forward pass, through ONNX Runtime, or through OpenCV on a Python for which ONNX Runtime has no wheel."""

import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

# Maps float32 inputs (1, 3, H, W) to outputs (1, 4, H, W). H and W are multiples of NETWORK_STRIDE.
Network = Callable[[np.ndarray], np.ndarray]

WEIGHTS_PATH = Path(__file__).with_name("shift_network.onnx")
NETWORK_STRIDE = 32
_LOG_ERRORS_ONLY = 3

_load_lock = threading.Lock()


def load_network(path: Path = WEIGHTS_PATH) -> Network:
    """Return the process's one instance of the network in `path`. Several threads may call it at once."""
    with _load_lock:
        return load_with_onnx_runtime(path) if find_spec("onnxruntime") else load_with_opencv(path)


@cache
def load_with_onnx_runtime(path: Path) -> Network:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # threads run whole blocks, so the rounding cannot depend on their number
    options.enable_mem_pattern = False  # it keeps a plan for each input shape
    options.log_severity_level = _LOG_ERRORS_ONLY
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {"inputs": inputs})[0]


@cache
def load_with_opencv(path: Path) -> Network:
    import cv2

    network = cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
    lock = threading.Lock()  # the network holds its inputs and buffers

    def run_network(inputs: np.ndarray) -> np.ndarray:
        with lock:
            network.setInput(inputs)
            return network.forward().copy()

    return run_network
