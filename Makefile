# uv creates each environment with the interpreter that .python-version names, and downloads it if necessary.
# `uv --version` also detects a pyenv shim that has no uv behind it.
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .venv-uv/bin/uv)
UV_BOOTSTRAP := $(filter .venv-uv/%,$(UV))
PYTHON ?= python3
# Like pip, trust the system's certificates, which a proxy or a private index requires.
export UV_SYSTEM_CERTS ?= true

.PHONY: install demo test lint schemas

install: .venv/installed

demo: .venv/installed
	.venv/bin/flagpost demo

test: .venv-dev/installed
	OMP_NUM_THREADS=1 .venv-dev/bin/pytest --numprocesses 2 --dist loadfile $(TESTS)

lint: .venv-dev/installed
	.venv-dev/bin/ruff check
	.venv-dev/bin/ruff format --check
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

schemas: .venv-dev/installed
	.venv-dev/bin/python -m flagpost_stream.messages.schemas docs/schemas

# .venv has no PyTorch. --seed adds pip, so that `pip install '.[train]'` works once it is activated.
.venv/installed: pyproject.toml .python-version | $(UV_BOOTSTRAP)
	$(UV) venv --quiet --allow-existing --seed .venv
	$(UV) pip install --quiet --python .venv --editable .
	touch $@

.venv-dev/installed: pyproject.toml .python-version | $(UV_BOOTSTRAP)
	$(UV) venv --quiet --allow-existing --seed .venv-dev
	$(UV) pip install --quiet --python .venv-dev --editable '.[train,papers,dev]'
	touch $@

# Runs from / because, in this directory, pyenv's `python3` fails unless pyenv has installed .python-version.
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet --disable-pip-version-check uv
