//! Builds and runs graphs on any device of a ggml host.
