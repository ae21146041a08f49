//! `cargo xtask test --family`: the inner loop for work on one family of ops.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::products;
use crate::project::Project;
use crate::setup::host;
use crate::vendors::{Purpose, Vendor, sycl};

/// Only the kernels that have changed are compiled. The pinned host's quantizers are the tests'.
pub fn test(project: &Project, family: &str) -> Result<()> {
    let family = family.trim().to_lowercase();
    let names: Vec<_> = ggml_rs_ops::families().map(|family| family.name).collect();
    ensure!(names.contains(&&*family), "`{family}` is not one of {}", names.join(", "));

    let (products, simulator) = products::for_tests(project)?;
    let variables = [
        ("GGML_RS_TEST_PLUGIN", products.plugin),
        ("GGML_RS_TEST_SIMULATOR", simulator),
        ("GGML_RS_TEST_SYCL_RUNTIME", sycl::runtime(project)?),
        (sycl::QUICK_COMPILATION.0, sycl::QUICK_COMPILATION.1.into()),
        ("GGML_RS_TEST_HOST", host::pinned(project)?),
    ];
    // With fewer packages cargo would resolve other features, and compile everything again.
    let cargo = products::cargo(project, Vendor::value_variants(), Purpose::Tests(None))?;
    let cargo = cargo.args(["test", "--workspace", "--lib", "--test", "kernels"]);
    let cargo = cargo.args(["--test", "conformance", "--"]);
    Ok(cargo.arg(format!("{family}::")).envs(variables).run()?)
}
