//! The ggml-rs command-line tool.

fn main() {}
