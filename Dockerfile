# llama.cpp's server image with the plugin. It takes the archive from dist/, where
# `cargo xtask dist --vendor cuda` writes it and where a downloaded one can be put.
#
#   docker build --tag llama-server-rs .
#   docker run --gpus all -p 127.0.0.1:8080:8080 -v ~/models:/models llama-server-rs -m /models/model.gguf
#
# For AMD: --build-arg VENDOR=hip --build-arg BASE=ghcr.io/ggml-org/llama.cpp:server-rocm

ARG BASE=ghcr.io/ggml-org/llama.cpp:server-cuda13

FROM scratch AS archive
ARG VENDOR=cuda
ADD dist/ggml-rs-*-${VENDOR}-linux-x86_64.tar.xz /

FROM ${BASE}
RUN --mount=from=archive,target=/archive /archive/ggml-rs-*/bin/ggml-rs install --prefix /usr/local
ENTRYPOINT ["ggml-rs", "run", "--no-prompt", "--", "/app/llama-server"]
