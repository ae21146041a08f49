//! Compiles the kernel catalogue with nvcc and writes the table that embeds the results.
//!
//! `GGML_RS_CUDA_ARCHS` lists the compute capabilities to build, and `GGML_RS_NVCC` names the
//! compiler. `GGML_RS_CUDA_COMPILE_FOR` names one card that is to run them all under `GGML_RS_ARCH`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ggml_rs_core::{Architecture, Feature};
use ggml_rs_kernels_build::{
    Built, Compiler, Module, architectures, in_parallel, modules, program, setting, write_targets,
};
use ggml_rs_kernels_common::Usage;
use ggml_rs_ops::catalogue;

const COMPILE_FOR: &str = "GGML_RS_CUDA_COMPILE_FOR";

const FLAGS: &[&str] = &[
    "-std=c++20",
    "-O3",
    "-fatbin",
    "--resource-usage",
    // At the default of 5, ptxas schedules right up to the register limit and often spills a few.
    "--ptxas-options=--register-usage-level=3",
];

fn main() -> Result<()> {
    let nvcc = program("GGML_RS_NVCC", "cuda-13.0/nvidia/cu13/bin/nvcc")?;
    let compiler = Compiler::new(nvcc, vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("device")])
        .context("no working nvcc; `cargo xtask dist` installs one, or set GGML_RS_NVCC")?;
    let toolkit = toolkit(&compiler)?;
    println!("cargo::rustc-env=TOOLKIT={toolkit}");
    // Drivers before 550 cannot read the stronger compression. An archive's own does as well on
    // plain code.
    let compression = if toolkit >= 13 { "--compress-mode=size" } else { "--no-compress" };
    let flags = [FLAGS, &[compression, "--Werror=all-warnings"]].concat();
    let jobs: Vec<(Architecture, Module)> = architectures("GGML_RS_CUDA_ARCHS", "cuda")?
        .into_iter()
        .flat_map(|target| modules(&catalogue(target)).into_iter().map(move |m| (target, m)))
        .collect();
    let card = setting(COMPILE_FOR).map(|_| architectures(COMPILE_FOR, "cuda")).transpose()?;
    let card = card.map(|list| list[0]);
    println!("cargo::rustc-env=COMPILED_FOR={}", card.map(|it| it.to_string()).unwrap_or_default());
    write_targets(&in_parallel(&jobs, |(target, module)| {
        let build = |module: &Module| compile(&compiler, &flags, *target, card, module);
        let built = build(module)?;
        // Caps on registers were fitted to one architecture. On another, a block fewer on each SM
        // costs less than going without the kernel.
        module.with_fewer_blocks(&built.spilling()).map_or(Ok(built), |module| build(&module))
    })?)
}

/// The compiler's major version. Its machine code loads on every driver of that version or later.
fn toolkit(compiler: &Compiler) -> Result<u32> {
    let release = compiler.version().split_once("release ").and_then(|it| it.1.split_once('.'));
    let major = release.and_then(|(major, _)| major.parse().ok()).filter(|&major| major >= 12);
    major.with_context(|| format!("nvcc must be 12 or later, but says: {}", compiler.version()))
}

/// nvcc's flag for the code of `architecture`, which is for its own cards unless `card` names another.
fn gencode(architecture: Architecture, card: Option<Architecture>) -> String {
    // wgmma exists only in the architecture-specific instruction set.
    let suffix = if architecture.has(Feature::Wgmma) { "a" } else { "" };
    let code = card.unwrap_or(architecture);
    let ptx = format!("{}{suffix}", architecture.min(code)).replace("sm", "compute");
    if card.is_none() && architecture.spec().ships_ptx {
        format!("-gencode=arch={ptx},code=[{code},{ptx}]")
    } else {
        format!("-gencode=arch={ptx},code={code}{suffix}")
    }
}

fn compile(
    compiler: &Compiler,
    flags: &[&str],
    architecture: Architecture,
    card: Option<Architecture>,
    module: &Module,
) -> Result<Built> {
    let code = architecture.spec().code_of.unwrap_or(architecture);
    let (name, gencode) = (format!("{}.{code}.cu", module.name), gencode(code, card));
    let flags = [flags, &[&gencode]].concat();
    let compiled = compiler.compile(&name, &module.source, &flags, "fatbin")?;
    let remarks = &compiled.remarks;
    // ptxas reports serialised wgmma pipelines as information, which no flag makes an error.
    ensure!(!remarks.contains("Performance Loss"), "{name} became slow code:\n{remarks}");

    let mut kernels = Vec::new();
    for (symbol, kernel) in module.symbols.iter().zip(&module.kernels) {
        let usage = usage(remarks, symbol, kernel.max_threads)
            .with_context(|| format!("no word of {symbol} in {remarks}"))?;
        // Where kernels were timed, a spill would change a measured plan.
        let is_allowed =
            usage.local_bytes + usage.spilled_bytes == 0 || !architecture.spec().is_measured;
        ensure!(is_allowed, "{symbol} spills on {architecture}: {usage:?}");
        kernels.push((symbol.clone(), usage));
    }
    Ok(Built { architecture, path: compiled.path, kernels })
}

/// Reads ptxas's report, which for each kernel goes:
///
/// ```text
/// ptxas info    : Function properties for SYMBOL
///     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
/// ptxas info    : Used 40 registers, ...
/// ```
fn usage(remarks: &str, symbol: &str, threads: u32) -> Option<Usage> {
    let (_, report) = remarks.split_once(&format!("Function properties for {symbol}\n"))?;
    let before = |words| report.split_once(words)?.0.split_whitespace().last()?.parse().ok();
    let registers = before(" registers")?;
    Some(Usage {
        registers,
        // An SM has 65536, which it deals out to threads in eights.
        is_at_limit: registers >= (65536 / threads / 8 * 8).min(255),
        local_bytes: before(" bytes stack frame")?,
        spilled_bytes: before(" bytes spill stores")?,
    })
}
