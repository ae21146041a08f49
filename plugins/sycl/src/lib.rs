//! `libggml-rs-sycl.so`

ggml_rs_backend::export_plugin!(ggml_rs_kernels_sycl::VENDOR);
