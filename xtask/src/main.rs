//! Sets up, builds, tests and packages ggml-rs.

fn main() {}
