//! `libggml-rs-hip.so`

ggml_rs_backend::export_plugin!(ggml_rs_kernels_hip::VENDOR);
