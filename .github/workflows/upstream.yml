# Tries the plugin in llama.cpp's head. docs/contributing.md says what to do when it fails.
name: Upstream

on:
  schedule:
    - cron: "17 4 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  head:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          path: ggml-rs
      - uses: actions/checkout@v5
        with:
          repository: ggml-org/llama.cpp
          path: llama.cpp
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          components: clippy, rustfmt
      - name: Build llama.cpp
        working-directory: llama.cpp
        run: |
          git log -1 --oneline
          cmake -B build -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_SERVER=OFF \
            -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF
          cmake --build build --parallel "$(nproc)" --target llama-completion
      - name: Run the tests that take any host
        working-directory: ggml-rs
        env:
          CARGO_PROFILE_DEV_DEBUG: "false"
          GGML_RS_TEST_MORE_HOSTS: ${{ github.workspace }}/llama.cpp/build/bin
        run: |
          test -x "$GGML_RS_TEST_MORE_HOSTS/llama-completion"
          cargo xtask test --test conformance -- "$GGML_RS_TEST_MORE_HOSTS"
