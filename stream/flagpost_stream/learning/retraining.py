"""Runs `flagpost-train retrain` as a subprocess, so that the server never imports torch."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from flagpost import FlagpostError
from flagpost.bundle import Bundle
from flagpost_stream.learning.gate import MIN_GATE_LABELS
from flagpost_stream.learning.true_labels import infer_true_labels
from flagpost_stream.store.label_log import LabelledPost

MIN_RETRAIN_LABELS = 2 * MIN_GATE_LABELS
"""Half for training, and half for the gate."""
RETRAIN_DISABLED_MESSAGE = (
    "Retraining is disabled: the `train` extra is not installed."
    " Run `pip install '.[train]'` in a clone of flagpost, then restart serve."
)

_TIMEOUT_HOURS = 2
_REQUIRED_MODULES = ("torch", "onnx", "sklearn", "tqdm", "transformers", "wordfreq")


def is_retraining_available() -> bool:
    return all(map(find_spec, _REQUIRED_MODULES))


def exclude_gate_labels(labels: Sequence[LabelledPost]) -> Sequence[LabelledPost]:
    """Returns `labels` without the latest `MIN_GATE_LABELS`, which are held out for the gate."""
    return labels[:-MIN_GATE_LABELS]


async def retrain_bundle(
    base_bundle: Bundle, labels: Sequence[LabelledPost], output_directory: Path, thread_count: int = 1
) -> None:
    """Fine-tunes `base_bundle` on `labels`, and writes the new bundle to `output_directory`.

    The labels are sent through a pipe, so that no copy remains on disk for an erasure to miss.
    """
    json_lines = await asyncio.to_thread(_format_labels, base_bundle, labels)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "flagpost_training", "retrain", "-"),
        *(f"--model={base_bundle.directory}", f"--output={output_directory}", f"--threads={thread_count}"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        async with asyncio.timeout(_TIMEOUT_HOURS * 3600):
            _, error_output = await process.communicate(json_lines)
    except TimeoutError as error:
        raise FlagpostError(f"the retrain timed out after {_TIMEOUT_HOURS} hours") from error
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        last_line = error_output.decode(errors="replace").strip().rpartition("\n")[2]
        raise FlagpostError(f"the retrain exited with status {process.returncode}: {last_line[-300:]}")


def _format_labels(bundle: Bundle, labels: Sequence[LabelledPost]) -> bytes:
    """Returns JSON Lines with the categories under `labels`, where no name can collide with a field."""
    manifest = bundle.manifest
    lines = []
    for label in labels:
        true_labels = infer_true_labels(label.category_values, manifest.categories)
        values = dict(zip(manifest.category_names, true_labels, strict=True))
        row = {"seq": label.seq, "text": label.text, "lang": label.language, "labels": values}
        lines.append(json.dumps(row) + "\n")
    return "".join(lines).encode()
