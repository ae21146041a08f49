//! `cargo xtask test`: the linters, then every test, with all that the tests need.

use std::ffi::OsString;

use anyhow::Result;
use clap::ValueEnum;

use super::lint;
use crate::products;
use crate::project::Project;
use crate::setup::{host, model};
use crate::vendors::{Purpose, Vendor, cuda};

pub fn run(project: &Project, cargo_args: &[OsString]) -> Result<()> {
    lint::run(project)?;
    let (products, simulator) = products::for_tests(project)?;
    let variables = [
        ("GGML_RS_TEST_PLUGIN", products.plugin),
        ("GGML_RS_TEST_CLI", products.cli),
        ("GGML_RS_TEST_SIMULATOR", simulator),
        ("GGML_RS_TEST_DISASSEMBLER", cuda::disassembler(project)?),
        ("GGML_RS_TEST_CONDA_HOST", host::prebuilt(project)?),
        ("GGML_RS_TEST_HOST_SOURCE", host::source(project)?),
        ("GGML_RS_TEST_MODEL", model::smollm2(project)?),
        ("GGML_RS_TEST_HOST", host::pinned(project, false)?),
    ];
    // Next to --workspace, cargo would ignore a choice of package.
    let scope = (!chooses_package(cargo_args)).then_some("--workspace");
    let cargo = products::cargo(project, Vendor::value_variants(), Purpose::Tests(None))?;
    Ok(cargo.arg("test").args(scope).args(cargo_args).envs(variables).run()?)
}

fn chooses_package(cargo_args: &[OsString]) -> bool {
    let args = cargo_args.iter().map(|arg| arg.to_string_lossy());
    args.take_while(|arg| arg != "--")
        .any(|arg| arg.starts_with("-p") || arg.starts_with("--package") || arg == "--workspace")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cargos_own_flags_choose_a_package() {
        let chooses =
            |line: &str| chooses_package(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        assert!(chooses("-p xtask") && chooses("--lib --package=xtask") && chooses("--workspace"));
        assert!(!chooses("top_k --profile dev") && !chooses("-- -p"));
    }
}
