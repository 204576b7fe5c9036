"""The screen and the ensemble as a bundle's files, and their weights back from those."""

import io
import warnings
from collections.abc import Mapping

import numpy as np
import onnx
import torch
from torch import Tensor

from flagpost.bundle import Bundle, open_session
from flagpost.errors import FlagpostError
from flagpost.stages.ensemble import POST_FEATURES
from flagpost.text.embeddings import Embeddings
from flagpost_training.export.arrays import Arrays, quantize_table, serialize_arrays
from flagpost_training.networks.ensemble import Ensemble
from flagpost_training.networks.word_students import WordEmbeddings, WordStudentsState
from flagpost_training.tensors import Weights

_OPSET = 20
_TOLERANCE = 1e-3
_SCREEN_TABLES = ("tokens", "pairs")


def export_word_students(state: WordStudentsState) -> dict[str, bytes]:
    """Return the contents of the files, by their role in the manifest."""
    return {
        "weights": export_screen(state["screen"]),
        "graph": export_ensemble(Ensemble.from_weights(state["ensemble"])),
        "embeddings": export_embeddings(state["embeddings"]),
    }


def export_screen(weights: Weights) -> bytes:
    arrays: Arrays = {name: tensor.float().numpy() for name, tensor in weights.items()}
    for name in _SCREEN_TABLES:
        arrays[name], (arrays[f"{name}_scale"],) = quantize_table(arrays[name], axis=0)
    return serialize_arrays(arrays)


def export_embeddings(embeddings: WordEmbeddings) -> bytes:
    vectors, scales = quantize_table(embeddings["table"].float().numpy(), axis=1)
    words = np.frombuffer("\n".join(embeddings["words"]).encode(), np.uint8)
    return serialize_arrays({"words": words, "vectors": vectors, "scales": scales})


def export_ensemble(ensemble: Ensemble) -> bytes:
    """Trace the network on one batch, and check the graph on a batch of another shape."""

    def create_inputs(*lengths: int) -> Mapping[str, Tensor]:
        return {
            "vectors": torch.randn(len(lengths), max(lengths), ensemble.dimensions),
            "lengths": torch.tensor(lengths),
            "features": torch.rand(len(lengths), len(POST_FEATURES)),
            "screen": torch.randn(len(lengths), ensemble.widths["screen"]),
        }

    traced, checked, graph = create_inputs(5, 3), create_inputs(2, 9, 1), io.BytesIO()
    axes = {name: {0: "posts"} for name in traced} | {"vectors": {0: "posts", 1: "words"}}
    ensemble.cpu().eval()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter keeps ONNX's LSTM and GRU operators, with any length and batch size.
        # Without constant folding, the weights keep their torch names and shapes.
        torch.onnx.export(
            ensemble, tuple(traced.values()), graph, input_names=list(traced), output_names=["output"],  # type: ignore[arg-type]
            dynamic_axes=axes, opset_version=_OPSET, do_constant_folding=False, dynamo=False,
        )  # fmt: skip
        expected = ensemble(*checked.values()).numpy()
    (actual,) = open_session(graph.getvalue()).run(
        None, {name: value.numpy() for name, value in checked.items()}
    )
    if not (error := np.abs(actual - expected).max()) <= _TOLERANCE:
        raise FlagpostError(f"the ensemble's ONNX graph differs from torch by {error:.2g}")
    return graph.getvalue()


def restore_word_students(bundle: Bundle, language: str) -> WordStudentsState:
    if [stage.kind for stage in bundle.manifest.stages[:2]] != ["screen", "ensemble"]:
        raise FlagpostError("only a bundle that starts with a screen and an ensemble can be trained further")
    screen_files, ensemble_files = (stage.models[language].files for stage in bundle.manifest.stages[:2])
    screen = {
        name: torch.tensor(array).float()
        for name, array in bundle.load_arrays(screen_files["weights"]).items()
    }
    for name in _SCREEN_TABLES:
        screen[name] = screen[name] * screen.pop(f"{name}_scale", 1)
    ensemble = {
        initializer.name: torch.tensor(onnx.numpy_helper.to_array(initializer))
        for initializer in onnx.load_from_string(bundle.read_bytes(ensemble_files["graph"])).graph.initializer
    }
    if not {"members.cnn.filters.weight", "members.gru.gru.weight_hh_l0"} <= ensemble.keys():
        raise FlagpostError(
            "the bundle's second stage is not flagpost's ensemble, so it cannot be trained further"
        )
    embeddings = Embeddings(bundle.load_arrays(ensemble_files["embeddings"]))
    return WordStudentsState(
        embeddings=WordEmbeddings(words=list(embeddings.word_rows), table=torch.from_numpy(embeddings.table)),
        screen=screen,
        ensemble=ensemble,
    )
