"""The work directory, which stores finished steps so that an interrupted run resumes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch


def save_atomically(value: object, path: Path) -> None:
    partial_path = path.with_name(f"{path.name}.partial")
    torch.save(value, partial_path)
    partial_path.replace(path)


@dataclass(frozen=True)
class Step[T]:
    """A result made of tensors and built-in types. `compute` receives a path for its checkpoints."""

    path: Path
    compute: Callable[[Path], T]

    def get_or_compute(self) -> T:
        if not self.path.exists():
            checkpoint_path = self.path.with_name(f"{self.path.name}.checkpoint")
            save_atomically(self.compute(checkpoint_path), self.path)
            checkpoint_path.unlink(missing_ok=True)
        return cast("T", torch.load(self.path, "cpu", weights_only=True))

    def __repr__(self) -> str:
        return self.path.name


class StepCache:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory

    def define_step[T](self, name: str, dependencies: object, compute: Callable[[Path], T]) -> Step[T]:
        """Return a step whose file is named by a hash of `dependencies`: settings and earlier steps."""
        digest = hashlib.sha256(repr(dependencies).encode()).hexdigest()[:12]
        return Step(self._directory / f"{name}.{digest}", compute)
