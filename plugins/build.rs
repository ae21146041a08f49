//! Keeps the plugin mapped: a host may close it while its devices and exit handler are still in use.

fn main() {
    println!("cargo::rerun-if-changed=../build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
