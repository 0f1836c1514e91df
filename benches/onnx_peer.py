"""onnxruntime, on our own export of a model. It only encodes."""

import subprocess
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from harness import BINARY
from peer import Ways

OPTIONS = onnxruntime.SessionOptions()


def use_threads(count: int) -> None:
    OPTIONS.intra_op_num_threads = count


def apply(folder: str, data: str, scores: bool) -> Ways:
    if scores:
        return {}
    export = [str(BINARY), "export", folder, "--format=onnx", "--out=onnx", "--force"]
    subprocess.run(export, check=True, capture_output=True)
    session = onnxruntime.InferenceSession("onnx/encoder.onnx", OPTIONS)
    rows = np.load(data)
    rows = rows.reshape(len(rows), -1)

    def in_chunks(size: int) -> Any:
        starts = range(0, len(rows), size)
        parts = [session.run(None, {"rows": rows[at : at + size]})[0] for at in starts]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    return {f"chunks of {size}": partial(in_chunks, size) for size in (256, 4096)}
