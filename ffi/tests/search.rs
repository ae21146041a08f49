//! The search of the process. It sees all that the process has loaded, so it is alone in its binary.

mod common;

use ggml_rs_ffi::{Host, HostError};

#[test]
fn exactly_one_ggml_is_found_outside_the_global_scope() {
    assert!(matches!(Host::find(), Err(HostError::NotFound)));
    let _pinned = common::open(&common::pinned_host());
    assert_eq!(Host::find().unwrap().layout().name, "ggml 1.0.0");
    let _conda = common::open(&common::conda_host());
    assert!(matches!(Host::find(), Err(HostError::Ambiguous)));
}
