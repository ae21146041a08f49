//! Compiles the lane engine and the kernel catalogue for the CPU, and writes the table of kernels.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ggml_rs_dispatch::{Architecture, Kernel, catalogue};
use ggml_rs_kernels_common::build::{args_header, device_dir, modules};
use rayon::prelude::*;

/// The same in every profile: unoptimised kernels are too slow to test.
const FLAGS: &[&str] = &[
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
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("args.h"), args_header().map_err(anyhow::Error::from_boxed)?)?;
    let compiler = Compiler::new(root, &out)?;

    let mut kernels = catalogue(Architecture::Cuda(90));
    kernels.extend(["reverse", "product"].map(|name| Kernel::new("faults.h", name, 256)));
    let mut jobs: Vec<(PathBuf, &[&str])> = Vec::new();
    for module in modules(&kernels) {
        let source = out.join(format!("{}.cpp", module.name));
        fs::write(&source, &module.source)?;
        jobs.push((source, KERNEL_FLAGS));
    }
    jobs.extend(RUNTIME.iter().map(|file| (root.join(file), &[][..])));
    let objects: Vec<PathBuf> = jobs
        .par_iter()
        .with_max_len(1)
        .map(|(source, flags)| compiler.compile(source, flags))
        .collect::<Result<_>>()?;
    cc::Build::new().cpp(true).objects(objects).try_compile("kernels")?;
    fs::write(out.join("kernels.rs"), table(&kernels)?)?;

    // Once this library is loaded by its path, a request for the driver by name finds it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so");
    Ok(())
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

struct Compiler {
    program: PathBuf,
    version: Vec<u8>,
    includes: Vec<PathBuf>,
    cache: PathBuf,
}

impl Compiler {
    fn new(root: &Path, out: &Path) -> Result<Self> {
        let program = cc::Build::new().cpp(true).try_get_compiler()?.path().to_owned();
        let version = run(Command::new(&program).arg("--version"))?;
        // Our `cuda` comes first, so that its headers replace the vendor's of the same names.
        let folders = ["cuda", "engine", "fixtures", "../../kernels-cuda/device"];
        let mut includes = Vec::from(folders.map(|folder| root.join(folder)));
        includes.push(device_dir());
        for folder in &includes {
            println!("cargo::rerun-if-changed={}", folder.display());
        }
        includes.push(out.to_owned());
        // OUT_DIR is <target>/<profile>/build/<package>/out, and differs with the features in use.
        let cache = out.ancestors().nth(4).unwrap_or(out).join("simulator-objects");
        fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
        Ok(Self { program, version, includes, cache })
    }

    /// Returns the path of the object, which is compiled only if its preprocessed source is new.
    fn compile(&self, source: &Path, flags: &[&str]) -> Result<PathBuf> {
        let compiler = || {
            let mut command = Command::new(&self.program);
            command.args(FLAGS).args(flags).arg(source);
            command.args(self.includes.iter().flat_map(|folder| [Path::new("-I"), folder]));
            command
        };
        let mut key = DefaultHasher::new();
        (&self.version, FLAGS, flags, run(compiler().args(["-E", "-P"]))?).hash(&mut key);
        let stem = source.file_stem().context("a source has no name")?.display();
        let object = self.cache.join(format!("{stem}.{:016x}.o", key.finish()));
        if !object.exists() {
            let partial = tempfile::NamedTempFile::new_in(&self.cache)?.into_temp_path();
            run(compiler().arg("-c").arg("-o").arg(&partial))?;
            partial.persist(&object)?;
        }
        Ok(object)
    }
}

/// Runs a command and returns what it printed.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let remarks = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{remarks}");
    Ok(output.stdout)
}
