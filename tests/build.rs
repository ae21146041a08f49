//! Compiles the library that the tests preload into llama.cpp's programs.

use std::env;
use std::process::Command;

const SOURCE: &str = "conformance/harness/drain_log.c";

fn main() {
    let library = format!("{}/libdrain_log.so", env::var("OUT_DIR").expect("cargo sets it"));
    let status = Command::new("cc").args(["-shared", "-fPIC", SOURCE, "-o", &library]).status();
    assert!(status.expect("a C compiler called cc").success(), "{SOURCE} does not compile");
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rustc-env=DRAIN_LOG={library}");
}
