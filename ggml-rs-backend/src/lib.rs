//! The ggml backend plugin.
