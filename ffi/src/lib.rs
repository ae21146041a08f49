//! The C ABI of ggml, as the running host lays it out.
