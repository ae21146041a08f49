//! Compiles the lane engine and the kernel catalogue for the CPU, and writes the table of kernels.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use ggml_rs_dispatch::{Architecture, Kernel, catalogue};
use ggml_rs_kernels_common::build::{Compiler, in_parallel, modules};

/// The same in every profile: unoptimised kernels are too slow to test.
const FLAGS: &[&str] = &[
    "-c",
    "-std=c++20",
    "-O2",
    "-march=x86-64-v3",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
    // A shadow stack would not follow the fibers.
    "-fcf-protection=none",
];
const KERNEL_FLAGS: &[&str] = &["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"];

const RUNTIME: &[&str] = &[
    "engine/engine.cpp",
    "engine/fiber.cpp",
    "engine/traps.cpp",
    "cuda/barriers.cpp",
    "cuda/copies.cpp",
    "cuda/mma.cpp",
    "cuda/wgmma.cpp",
];

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let program = cc::Build::new().cpp(true).try_get_compiler()?.path().to_owned();
    // Our `cuda` comes first, so that its headers replace the vendor's of the same names.
    let folders = ["cuda", "engine", "fixtures", "../../kernels-cuda/device"];
    let compiler = Compiler::new(program, folders.map(|folder| root.join(folder)).into())?;

    let mut kernels = catalogue(Architecture::Cuda(90));
    kernels.extend(["reverse", "product"].map(|name| Kernel::new("faults.h", name, 256)));
    let mut jobs: Vec<(String, String, &[&str])> = Vec::new();
    for module in modules(&kernels) {
        jobs.push((format!("{}.cpp", module.name), module.source, KERNEL_FLAGS));
    }
    for file in RUNTIME {
        jobs.push((file.replace('/', "_"), fs::read_to_string(root.join(file))?, &[]));
    }
    let objects = in_parallel(&jobs, |(name, source, flags)| {
        Ok(compiler.compile(name, source, &[FLAGS, flags].concat(), "o")?.path)
    })?;
    cc::Build::new().cpp(true).objects(objects).try_compile("kernels")?;
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("kernels.rs"), table(&kernels)?)?)
}

/// A Rust expression for the pairs of symbol and kernel.
fn table(kernels: &[Kernel]) -> Result<String> {
    let (mut declarations, mut entries) = (String::new(), String::new());
    for symbol in kernels.iter().map(Kernel::symbol) {
        writeln!(declarations, "safe static {symbol}: Kernel;")?;
        writeln!(entries, "({symbol:?}, &{symbol}),")?;
    }
    Ok(format!("{{ unsafe extern \"C\" {{\n{declarations}}}\n&[\n{entries}] }}\n"))
}
