//! Compiles the kernel catalogue with nvcc and writes the table that embeds the results.
//!
//! `GGML_RS_CUDA_ARCHS` lists the compute capabilities to build, and `GGML_RS_NVCC` names the
//! compiler. Compiled modules are cached by their preprocessed source, across checkouts and profiles.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ggml_rs_dispatch::{Architecture, catalogue};
use ggml_rs_kernels_common::build::{Module, args_header, device_dir, modules};
use rayon::prelude::*;

const FLAGS: &[&str] = &[
    "-std=c++20",
    "-O3",
    // Local memory in an inner loop can make a kernel several times slower.
    "--ptxas-options=--warn-on-spills,--warn-on-local-memory-usage",
    // At the default of 5, ptxas schedules right up to the register limit and often spills a few.
    "--ptxas-options=--register-usage-level=3",
    "--compress-mode=size",
];

/// The architecture whose kernels are timed, and on which any warning is an error. On some others
/// ptxas spills a few registers, which is reported but is no reason to leave a card unserved.
const TIMED: u32 = 90;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let compiler = Compiler::new(&out)?;
    fs::write(out.join("args.h"), args_header().map_err(anyhow::Error::from_boxed)?)?;

    let jobs: Vec<(u32, Module)> = capabilities()?
        .into_iter()
        .flat_map(|c| modules(&catalogue(Architecture::Cuda(c))).into_iter().map(move |m| (c, m)))
        .collect();
    let results: Vec<Result<PathBuf>> = jobs
        .par_iter()
        .with_max_len(1)
        .map(|(capability, module)| compiler.compile(*capability, module))
        .collect();
    // All failures at once: a change to a shared header often makes several kernels spill.
    let failures: String =
        results.iter().filter_map(|r| r.as_ref().err()).map(|e| format!("{e:#}\n")).collect();
    ensure!(failures.is_empty(), "{failures}");
    let images = results.into_iter().flatten();

    let mut table = String::from("&[\n");
    for ((capability, Module { symbols, .. }), image) in jobs.iter().zip(images) {
        writeln!(
            table,
            "Image {{ capability: {capability}, symbols: &{symbols:?}, \
             code: &Aligned(*include_bytes!({image:?})) }},"
        )?;
    }
    fs::write(out.join("images.rs"), table + "]\n")?;
    Ok(())
}

/// A build variable's value, unless it is unset or blank.
fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn capabilities() -> Result<Vec<u32>> {
    let list = setting("GGML_RS_CUDA_ARCHS").unwrap_or_else(|| "90".into()).to_lowercase();
    let mut capabilities = list
        .split([',', ';', ' '])
        .filter(|name| !name.is_empty())
        .map(|name| {
            let digits = name.trim_start_matches("sm_").trim_end_matches('a').replace('.', "");
            digits.parse().with_context(|| {
                format!("GGML_RS_CUDA_ARCHS has `{name}`; it takes a list such as 86,90")
            })
        })
        .collect::<Result<Vec<u32>>>()?;
    capabilities.sort_unstable();
    capabilities.dedup();
    Ok(capabilities)
}

struct Compiler {
    nvcc: PathBuf,
    version: Vec<u8>,
    includes: [PathBuf; 3],
    out: PathBuf,
    cache: PathBuf,
}

impl Compiler {
    fn new(out: &Path) -> Result<Self> {
        let root = setting("GGML_RS_CACHE")
            .map(PathBuf::from)
            .or_else(|| setting("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join("ggml-rs")))
            .or_else(|| env::home_dir().map(|home| home.join(".cache/ggml-rs")))
            .context("there is no home folder for the cache; set GGML_RS_CACHE")?;
        let nvcc = setting("GGML_RS_NVCC")
            .map(PathBuf::from)
            .or_else(|| Some(root.join("cuda-13.0/nvidia/cu13/bin/nvcc")).filter(|p| p.exists()))
            .unwrap_or_else(|| "nvcc".into());
        let version = run(Command::new(&nvcc).arg("--version"))
            .context("no working nvcc; `cargo xtask dist` installs one, or set GGML_RS_NVCC")?;

        let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("device");
        for folder in [&own, &device_dir()] {
            println!("cargo::rerun-if-changed={}", folder.display());
        }
        let cache = root.join("kernels");
        fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
        let includes = [own, device_dir(), out.to_owned()];
        Ok(Self { nvcc, version, includes, out: out.to_owned(), cache })
    }

    /// Returns the path of the module's fatbin.
    fn compile(&self, capability: u32, module: &Module) -> Result<PathBuf> {
        // wgmma exists only in the architecture-specific instruction set.
        let target = if capability == 90 { "90a".into() } else { capability.to_string() };
        let stem = format!("{}.sm_{target}", module.name);
        let source = self.out.join(format!("{stem}.cu"));
        fs::write(&source, &module.source)?;
        let nvcc = || {
            let mut command = Command::new(&self.nvcc);
            command.args(FLAGS).arg(format!("-gencode=arch=compute_{target},code=sm_{target}"));
            command.args((capability == TIMED).then_some("--Werror=all-warnings"));
            command.args(self.includes.iter().flat_map(|folder| [Path::new("-I"), folder]));
            command.arg(&source);
            command
        };

        let mut key = DefaultHasher::new();
        (&self.version, FLAGS, run(nvcc().args(["-E", "-Xcompiler=-P"]))?).hash(&mut key);
        let cached = self.cache.join(format!("{stem}.{:016x}.fatbin", key.finish()));
        if !cached.exists() {
            let partial = tempfile::NamedTempFile::new_in(&self.cache)?.into_temp_path();
            run(nvcc().arg("-fatbin").arg("-o").arg(&partial))?;
            partial.persist(&cached)?;
        }
        let image = source.with_extension("fatbin");
        fs::copy(&cached, &image)?;
        Ok(image)
    }
}

/// Runs a command and returns what it printed.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let remarks = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{remarks}");
    // ptxas reports serialised wgmma pipelines as information, which no flag makes an error.
    ensure!(!remarks.contains("Performance Loss"), "{command:?} made slow code:\n{remarks}");
    for spill in remarks.lines().filter(|line| line.contains("spilled")) {
        println!("cargo::warning={spill}");
    }
    Ok(output.stdout)
}
