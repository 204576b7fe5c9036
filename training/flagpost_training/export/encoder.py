"""The encoder as int8 ONNX graphs, one per exit, and its weights back from them.

A graph takes all windows through one layer before the next, so that the layer's weights stay in the CPU's
cache. Each window is still computed alone: dynamic quantization takes its range from the whole input, so in
a batch a score would depend on the other windows.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from flagpost.bundle import open_session
from flagpost.errors import FlagpostError
from flagpost_training.export.arrays import quantize_table
from flagpost_training.networks.encoder import (
    LAYER_NORM_EPSILON,
    Encoder,
    compute_probabilities,
    count_layers,
    get_exit_layers,
)
from flagpost_training.tensors import DEVICE, Weights

_ORT_DOMAIN = "com.microsoft"
# Seven-bit weights cannot saturate the products on CPUs that have only AVX2.
_MAX_WEIGHT = 63
_SCALE_SUFFIX = ".scale"
_MAX_MEAN_ERROR = 0.05
"""Of a probability, between the quantized graphs and torch."""


class _GraphBuilder:
    """Builds a chain of loops over a sequence of windows. Initializers keep their names in `weights`."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._initializers: dict[str, NDArray[Any]] = {}
        self._loop_body: list[onnx.NodeProto] = []
        self._nodes = [
            helper.make_node("SequenceLength", ["windows"], ["window_count"]),
            helper.make_node("SequenceEmpty", [], ["empty"]),
        ]
        self._value_count = 0

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self._value_count += 1
        self._loop_body.append(
            helper.make_node(operator, inputs, [f"value_{self._value_count}"], **attributes)
        )
        return f"value_{self._value_count}"

    def add_constant(self, name: str, value: Any) -> str:
        self._initializers[name] = np.asarray(value)
        return name

    def add_weight(self, name: str) -> str:
        return self.add_constant(name, self._weights[name].float().numpy())

    def add_linear(self, hidden: str, module: str) -> str:
        name = f"{module}.weight"
        values, scales = quantize_table(self._weights[name].float().numpy().T, 0, _MAX_WEIGHT)
        weight, scale = (
            self.add_constant(name, values),
            self.add_constant(name + _SCALE_SUFFIX, scales[0].astype(np.float32)),
        )
        return self.add_node(
            "DynamicQuantizeMatMul",
            hidden,
            weight,
            scale,
            "",
            self.add_weight(f"{module}.bias"),
            domain=_ORT_DOMAIN,
        )

    def add_layer_norm(self, hidden: str, residual: str, module: str) -> str:
        parameters = self.add_weight(f"{module}.weight"), self.add_weight(f"{module}.bias")
        return self.add_node(
            "LayerNormalization",
            self.add_node("Add", hidden, residual),
            *parameters,
            epsilon=LAYER_NORM_EPSILON,
        )

    def add_loop(self, sequence: str, result: str, output: str) -> str:
        """Wrap the nodes since the last loop, which map `window` to `result`, in a loop over `sequence`.

        ONNX's SequenceMap does the same, but is far slower to load.
        """
        nodes = [
            helper.make_node("SequenceAt", [sequence, "index"], ["window"]),
            *self._loop_body,
            helper.make_node("SequenceInsert", ["results", result], ["next_results"]),
        ]
        index = helper.make_tensor_value_info("index", TensorProto.INT64, [])
        condition = helper.make_tensor_value_info("condition", TensorProto.BOOL, [])
        inputs, outputs = (
            [index, condition, _declare_sequence("results")],
            [condition, _declare_sequence("next_results")],
        )
        body = helper.make_graph(nodes, output, inputs, outputs)
        self._nodes.append(helper.make_node("Loop", ["window_count", "", "empty"], [output], body=body))
        self._loop_body = []
        return output

    def serialize_graph(self, input_type: int, outputs: Iterable[str]) -> bytes:
        # ONNX Runtime would keep a second copy of initializers that are inside a loop.
        initializers = [numpy_helper.from_array(value, name) for name, value in self._initializers.items()]
        inputs = [_declare_sequence("windows", input_type)]
        graph = helper.make_graph(
            self._nodes, "encoder", inputs, list(map(_declare_sequence, outputs)), initializers
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_ORT_DOMAIN, 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())


def _declare_sequence(name: str, element_type: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_sequence_value_info(name, element_type, None)


def _add_embeddings(builder: _GraphBuilder, weights: Weights) -> str:
    name = "token_embeddings.weight"
    values, scales = quantize_table(weights[name].float().numpy(), 1)
    rows = builder.add_node(
        "Cast", builder.add_node("Gather", builder.add_constant(name, values), "window"), to=TensorProto.FLOAT
    )
    row_scales = builder.add_node(
        "Gather", builder.add_constant(name + _SCALE_SUFFIX, scales.astype(np.float32)), "window"
    )
    zero = builder.add_constant("zero", [0])
    positions = builder.add_node(
        "Slice", builder.add_weight("position_embeddings"), zero, builder.add_node("Shape", "window")
    )
    return builder.add_layer_norm(builder.add_node("Mul", rows, row_scales), positions, "embedding_norm")


def _add_layer(builder: _GraphBuilder, weights: Weights, prefix: str) -> str:
    head_count, hidden_size = int(weights["attention_head_count"]), weights["position_embeddings"].shape[1]
    head_size = hidden_size // head_count
    qkv_shape = builder.add_constant("qkv_shape", [-1, 3, head_count, head_size])
    qkv = builder.add_node("Reshape", builder.add_linear("window", f"{prefix}.qkv"), qkv_shape)
    qkv = builder.add_node("Transpose", qkv, perm=[1, 2, 0, 3])
    query, key, value = (
        builder.add_node("Gather", qkv, builder.add_constant(f"index_{part}", part)) for part in range(3)
    )
    scores = builder.add_node("FusedMatMul", query, key, transB=1, alpha=head_size**-0.5, domain=_ORT_DOMAIN)
    context = builder.add_node(
        "Transpose", builder.add_node("MatMul", builder.add_node("Softmax", scores), value), perm=[1, 0, 2]
    )
    context = builder.add_node("Reshape", context, builder.add_constant("hidden_shape", [-1, hidden_size]))
    hidden = builder.add_layer_norm(
        builder.add_linear(context, f"{prefix}.attention_output"), "window", f"{prefix}.attention_norm"
    )
    intermediate = builder.add_node("Gelu", builder.add_linear(hidden, f"{prefix}.intermediate"))
    return builder.add_layer_norm(
        builder.add_linear(intermediate, f"{prefix}.output"), hidden, f"{prefix}.output_norm"
    )


def _add_head(builder: _GraphBuilder, layer: int, category_count: int) -> str:
    """Mean pooling, the exit's head, and `compute_marginal_logits` on the categories' columns."""
    add_node, add_constant = builder.add_node, builder.add_constant
    pooled = add_node("ReduceMean", "window", add_constant("zero", [0]))
    logits = add_node(
        "Gemm",
        pooled,
        builder.add_weight(f"heads.{layer}.weight"),
        builder.add_weight(f"heads.{layer}.bias"),
        transB=1,
    )
    bounds = [add_constant(f"column_{bound}", [bound]) for bound in (0, 1, category_count, 1 << 16)]
    offensive, conditional, others = (
        add_node("Slice", logits, start, stop, bounds[1]) for start, stop in pairwise(bounds)
    )
    # logit(sigmoid(a) * sigmoid(b)) = -log(exp(-a) + exp(-b) + exp(-a - b))
    first, second = (add_node("Exp", add_node("Neg", part)) for part in (offensive, conditional))
    marginal = add_node(
        "Neg", add_node("Log", add_node("Sum", first, second, add_node("Mul", first, second)))
    )
    return add_node("Concat", offensive, marginal, others, axis=1)


def export_encoder(weights: Weights, category_count: int) -> list[bytes]:
    """Return one graph per exit. Each outputs the exit's logits, then the hidden states for the next."""
    graphs = []
    for start, stop in pairwise([0, *get_exit_layers(weights)]):
        builder, hidden = _GraphBuilder(weights), "windows"
        builder.add_constant("attention_head_count", int(weights["attention_head_count"]))
        if not start:
            hidden = builder.add_loop(hidden, _add_embeddings(builder, weights), "embeddings")
        for layer in range(start, stop):
            hidden = builder.add_loop(
                hidden, _add_layer(builder, weights, f"layers.{layer}"), f"hidden_states_{layer + 1}"
            )
        logits = builder.add_loop(hidden, _add_head(builder, stop, category_count), "logits")
        graphs.append(
            builder.serialize_graph(TensorProto.FLOAT if start else TensorProto.INT64, [logits, hidden])
        )
    _check_graphs(graphs, Encoder(weights, get_exit_layers(weights), category_count).eval())
    return graphs


def _check_graphs(graphs: list[bytes], encoder: Encoder) -> None:
    subword_ids = torch.randint(
        encoder.token_embeddings.num_embeddings, (16, 12), generator=torch.Generator().manual_seed(0)
    )
    with torch.no_grad():
        exits = encoder([subword_ids.to(DEVICE)])
    windows = list(subword_ids.numpy())
    for graph, layer, (category_logits, _, _) in zip(graphs, encoder.exit_layers, exits, strict=True):
        logits, windows = open_session(graph).run(None, {"windows": windows})
        actual = torch.from_numpy(np.concatenate(logits)[:, : category_logits.shape[1]]).sigmoid()
        if (
            not (error := (actual - compute_probabilities(category_logits).cpu()).abs().mean())
            <= _MAX_MEAN_ERROR
        ):
            raise FlagpostError(
                f"the ONNX graph of the exit at layer {layer} differs from torch by {error:.2g}"
            )


def restore_encoder(graphs: Iterable[bytes]) -> Weights:
    """Return the dequantized weights of the graphs that `export_encoder` wrote."""
    arrays = {
        initializer.name: torch.tensor(numpy_helper.to_array(initializer))
        for graph in graphs
        for initializer in onnx.load_from_string(graph).graph.initializer
    }
    for name in [name.removesuffix(_SCALE_SUFFIX) for name in arrays if name.endswith(_SCALE_SUFFIX)]:
        matrix = arrays[name] * arrays.pop(name + _SCALE_SUFFIX)
        arrays[name] = matrix.T.contiguous() if name.startswith("layers.") else matrix
    if not count_layers(arrays):
        raise FlagpostError("the bundle's encoder was not written by this release's `flagpost-train fit`")
    return arrays
