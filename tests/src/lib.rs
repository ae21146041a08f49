//! Conformance tests through real ggml hosts.
