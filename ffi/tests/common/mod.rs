//! The real hosts, and a C compiler.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::env;
use std::ffi::{CString, OsStr};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ggml_rs_ffi::Library;

/// The path in a variable that the test runner sets.
pub fn given(variable: &str) -> PathBuf {
    let value = env::var_os(variable);
    value.unwrap_or_else(|| panic!("{variable} is not set: run `cargo xtask test`")).into()
}

pub fn pinned_host() -> PathBuf {
    given("GGML_RS_TEST_HOST").join("libggml-base.so")
}

pub fn conda_host() -> PathBuf {
    given("GGML_RS_TEST_CONDA_HOST").join("lib/libggml-base.so")
}

pub fn old_conda_host() -> PathBuf {
    given("GGML_RS_TEST_OLD_CONDA_HOST").join("lib/libggml-base.so")
}

pub fn open(path: &Path) -> Library {
    let name = CString::new(path.as_os_str().as_bytes()).unwrap();
    // SAFETY: the tests open only ggml and their own stand-ins for it.
    unsafe { Library::open(&name) }.unwrap_or_else(|| panic!("cannot load {}", path.display()))
}

/// Compiles `source` against the pinned host's headers.
pub fn compile(source: &str, arguments: &[&OsStr]) {
    let ggml = given("GGML_RS_TEST_HOST_SOURCE").join("ggml");
    let mut compiler = Command::new("cc")
        .args(["-I".as_ref(), ggml.join("include").as_os_str()])
        .args(["-I".as_ref(), ggml.join("src").as_os_str()])
        .args(["-x", "c", "-", "-x", "none"])
        .args(arguments)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler called cc");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
