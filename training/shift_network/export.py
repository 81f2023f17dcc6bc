"""Export a checkpoint to ONNX: python -m training.shift_network.export CHECKPOINT ONNX_FILE"""

import argparse
import io
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from segtool.models.shift_network.inputs import INPUT_CHANNEL_COUNT

from .model import ShiftNetwork


def store_kernels_as_float16(graph: onnx.GraphProto) -> None:
    """Halve the file size. ONNX Runtime folds the inserted casts to float32 when it loads the model."""
    for initializer in graph.initializer:
        if len(initializer.dims) == 4:
            name = initializer.name
            values = numpy_helper.to_array(initializer).astype(np.float16)
            initializer.CopyFrom(numpy_helper.from_array(values, f"{name}.float16"))
            graph.node.insert(0, helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT))


def export_model(model: ShiftNetwork, path: Path) -> None:
    stream = io.BytesIO()
    axes = {2: "height", 3: "width"}
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, INPUT_CHANNEL_COUNT, 64, 64),),
        stream,
        input_names=["inputs"],
        output_names=["outputs"],
        dynamic_axes={"inputs": axes, "outputs": axes},
        opset_version=17,
        dynamo=False,
    )
    exported = onnx.load_from_string(stream.getvalue())
    store_kernels_as_float16(exported.graph)
    onnx.checker.check_model(exported)
    onnx.save(exported, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("onnx_file", type=Path)
    arguments = parser.parse_args()
    model = ShiftNetwork()
    model.load_state_dict(torch.load(arguments.checkpoint))
    export_model(model, arguments.onnx_file)


if __name__ == "__main__":
    main()
