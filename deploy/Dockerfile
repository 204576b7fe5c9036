# Build from the repository's root: docker build -f deploy/Dockerfile .
# onnxruntime has no build for Python 3.15.
FROM python:3.14-slim

# "[train]" adds PyTorch, which `serve` requires for retraining.
ARG EXTRAS=""
ARG PIP_EXTRA_INDEX_URL
RUN --mount=type=bind,target=/source,rw --mount=type=cache,target=/root/.cache/pip \
    pip install "/source${EXTRAS}"

# Prometheus also runs as `nobody` (65534), so it can read the token file. New volumes inherit these owners.
RUN install -d -o 65534 -g 65534 -m 700 /data /tokens
USER 65534:65534
ENV HOME=/tmp
WORKDIR /data
ENTRYPOINT ["flagpost"]
CMD ["--help"]
