//! Compiles the kernel catalogue with clang and writes the table that embeds the code objects.
//!
//! `GGML_RS_HIP_ARCHS` lists the architectures to build, and `GGML_RS_CLANG` names the compiler.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ggml_rs_core::{Architecture, Feature, Kernel};
use ggml_rs_kernels_build::{
    Built, Compiled, Compiler, Module, architectures, in_parallel, modules, program, write_targets,
};
use ggml_rs_kernels_common::Usage;
use ggml_rs_ops::catalogue;

const FLAGS: &[&str] = &[
    "-xhip",
    "-std=c++20",
    "-O3",
    "-Wall",
    "-Werror",
    // Kernels read the same bytes as words and as vectors.
    "-fno-strict-aliasing",
    // A bare code object, made with nothing of ROCm's or of the system's.
    "--offload-device-only",
    "--no-gpu-bundle-output",
    "-nogpulib",
    "-nogpuinc",
    "-nostdlibinc",
    "-ffreestanding",
    // Version 6, the default, needs ROCm 6.3.
    "-mcode-object-version=5",
    "-Rpass-analysis=kernel-resource-usage",
    "-fno-caret-diagnostics",
];

fn main() -> Result<()> {
    let clang = program("GGML_RS_CLANG", "clang-22/bin/clang-22")?;
    let compiler = Compiler::new(clang, vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("device")])
        .context("no working clang; `cargo xtask dist` installs one, or set GGML_RS_CLANG")?;
    let jobs: Vec<(Architecture, Module)> = architectures("GGML_RS_HIP_ARCHS", "hip")?
        .into_iter()
        .flat_map(|target| modules(&kernels(target)).into_iter().map(move |m| (target, m)))
        .collect();
    let built = in_parallel(&jobs, |(target, module)| compile(&compiler, *target, module))?;
    built.chunk_by(|a, b| a.architecture == b.architecture).try_for_each(require_small_blocks)?;
    write_targets(&built)
}

/// Under `HSA_OVERRIDE_GFX_VERSION`, a 780M runs gfx1100's code with two thirds of the registers that
/// the compiler counted on. A block that needed more could never start.
fn require_small_blocks(modules: &[Built]) -> Result<()> {
    /// Waves get their registers in runs of this many.
    const GRANULE: u32 = 16;
    let architecture = modules[0].architecture;
    if !architecture.has(Feature::LargeRegisterFile) {
        return Ok(());
    }
    let room = architecture.spec().sm_registers * 1024 * 2 / 3;
    let usages: HashMap<_, _> = modules.iter().flat_map(|it| it.kernels.clone()).collect();
    for kernel in kernels(architecture) {
        let registers = usages[&kernel.symbol()].registers.next_multiple_of(GRANULE);
        ensure!(
            registers * kernel.max_threads <= room,
            "{kernel} takes {registers} registers on {architecture}, too many for its smaller relatives"
        );
    }
    Ok(())
}

/// The catalogue, with the registers that the architecture's largest block leaves.
fn kernels(architecture: Architecture) -> Vec<Kernel> {
    let most = architecture.spec().max_threads;
    let bounded = |kernel: Kernel| Kernel { max_threads: kernel.max_threads.min(most), ..kernel };
    catalogue(architecture).into_iter().map(bounded).collect()
}

fn compile(compiler: &Compiler, architecture: Architecture, module: &Module) -> Result<Built> {
    // With no features named, the code runs whatever the card's XNACK and ECC settings.
    let target = format!("--offload-arch={architecture}");
    let macros: Vec<_> = architecture.spec().macros().iter().map(|it| format!("-D{it}")).collect();
    let own = macros.iter().chain([&target]).map(String::as_str);
    let flags: Vec<_> = FLAGS.iter().copied().chain(own).collect();
    let name = format!("{}.{architecture}.hip", module.name);
    let build = |source: &str| compiler.compile(&name, source, &flags, "hsaco");
    let Compiled { mut path, remarks } = build(&module.source)?;
    let mut kernels = Vec::new();
    for symbol in &module.symbols {
        let usage =
            usage(&remarks, symbol).with_context(|| format!("no word of {symbol} in {remarks}"))?;
        kernels.push((symbol.clone(), usage));
    }
    // No plan names a kernel that spills, so only its usage is shipped.
    let spilling: Vec<_> =
        kernels.iter().filter(|kernel| kernel.1.spills()).map(|k| &k.0).collect();
    if !spilling.is_empty() {
        path = build(&module.source_without(&spilling))?.path;
    }
    Ok(Built { architecture, kernels, path })
}

/// Reads clang's remarks, which for each kernel go `Function Name: SYMBOL`, `VGPRs: 40` and so on.
fn usage(remarks: &str, symbol: &str) -> Option<Usage> {
    let (_, report) = remarks.split_once(&format!("Function Name: {symbol} "))?;
    let after = |words| report.split_once(words)?.1.split_whitespace().next()?.parse::<u32>().ok();
    let local_bytes = after(" ScratchSize [bytes/lane]:")?;
    Some(Usage {
        registers: after(" VGPRs:")?,
        local_bytes,
        // On CDNA a spill may go to the matrix registers, which is no trip to memory.
        spilled_bytes: (4 * after(" VGPRs Spill:")?).min(local_bytes),
        is_at_limit: false,
    })
}
