//! Runs a C++ compiler, and keeps its results across checkouts and profiles.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3Default;

use crate::args;
use crate::settings::cache_root;

/// A compiler with its include path.
pub struct Compiler {
    program: PathBuf,
    version: String,
    includes: Vec<PathBuf>,
    out: PathBuf,
    cache: PathBuf,
}

/// Names an entry of the cache. The standard library's hashes may change with any release of Rust.
#[derive(Default)]
struct Key(Xxh3Default);

impl Key {
    fn add(&mut self, line: &str) {
        self.0.update(line.as_bytes());
        self.0.update(b"\n");
    }
}

/// What a compiler made of one source.
pub struct Compiled {
    /// The output, in `OUT_DIR`.
    pub path: PathBuf,
    /// What the compiler printed.
    pub remarks: String,
}

impl Compiler {
    /// Headers are looked for in `includes`, then among the portable and generated ones.
    ///
    /// # Errors
    /// If the program does not run, or the cache cannot be written.
    pub fn new(program: PathBuf, mut includes: Vec<PathBuf>) -> Result<Self> {
        let version = run(Command::new(&program).arg("--version"))?;
        let out = PathBuf::from(env::var("OUT_DIR")?);
        args::write_headers(&out)?;
        includes.extend(
            [ggml_rs_kernels_common::DEVICE_FOLDER, ggml_rs_ops::SOURCE_FOLDER].map(PathBuf::from),
        );
        for folder in &includes {
            println!("cargo::rerun-if-changed={}", folder.display());
        }
        includes.push(out.clone());
        let cache = cache_root()?.join("kernels");
        fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
        Ok(Self { program, version, includes, out, cache })
    }

    /// What it prints for `--version`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Compiles `source` as the file `name`, to a file with another `extension`. The compiler runs
    /// only if it has not met this source, its headers and these flags before.
    ///
    /// # Errors
    /// With the compiler's messages, if it fails.
    pub fn compile(
        &self,
        name: &str,
        source: &str,
        flags: &[&str],
        extension: &str,
    ) -> Result<Compiled> {
        let mut key = Key::default();
        [&*self.version].iter().chain(flags).for_each(|word| key.add(word));
        key.add(&self.with_headers(source)?);
        let cached = self.cache.join(format!("{name}.{:016x}.{extension}", key.0.digest()));
        let log = cached.with_extension("log");

        let input = self.out.join(name);
        // Other builds may share the cache: one compiles while the others wait.
        let turn = fs::File::create(cached.with_extension("lock"))?;
        turn.lock()?;
        fs::write(&input, source)?;
        if !cached.exists() {
            // A build may be killed, so files appear whole, and the log first.
            let work = tempfile::tempdir_in(&self.cache)?;
            let [made, printed] = [extension, "log"].map(|e| work.path().join(format!("new.{e}")));
            let mut command = Command::new(&self.program);
            command.args(self.includes.iter().flat_map(|folder| [Path::new("-I"), folder]));
            fs::write(&printed, run(command.args(flags).arg(&input).arg("-o").arg(&made))?)?;
            fs::rename(printed, &log)?;
            fs::rename(made, &cached)?;
        }
        let path = input.with_extension(extension);
        fs::copy(&cached, &path)?;
        Ok(Compiled { path, remarks: fs::read_to_string(log)? })
    }

    /// A source and the headers of ours that it may include, less their comment lines.
    /// Preprocessing would be exact, but takes half a minute over all modules.
    ///
    /// # Errors
    /// If a header cannot be read.
    pub fn with_headers(&self, source: &str) -> Result<String> {
        let mut whole = String::new();
        self.expand(source, &self.out, &mut BTreeSet::new(), &mut whole)?;
        Ok(whole)
    }

    fn expand(
        &self,
        text: &str,
        folder: &Path,
        seen: &mut BTreeSet<PathBuf>,
        whole: &mut String,
    ) -> Result<()> {
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
            whole.extend([line, "\n"]);
            let Some(named) = line.strip_prefix("#include ") else { continue };
            let name = named.split(['"', '<', '>']).nth(1).unwrap_or_default();
            let own_folder = named.starts_with('"').then_some(folder);
            let folders = own_folder.into_iter().chain(self.includes.iter().map(PathBuf::as_path));
            let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
            if let Some(header) = found.filter(|header| seen.insert(header.clone())) {
                let folder = header.parent().context("a header has no folder")?;
                self.expand(&fs::read_to_string(&header)?, folder, seen, whole)?;
            }
        }
        Ok(())
    }
}

/// Does every job, on all cores.
///
/// # Errors
/// All failures at once, since a change to a shared header often breaks several modules.
pub fn in_parallel<Job: Sync, Done: Send>(
    jobs: &[Job],
    work: impl Fn(&Job) -> Result<Done> + Sync,
) -> Result<Vec<Done>> {
    let results: Vec<Result<Done>> = jobs.par_iter().with_max_len(1).map(&work).collect();
    let failures: String =
        results.iter().filter_map(|r| r.as_ref().err()).map(|e| format!("{e:#}\n")).collect();
    ensure!(failures.is_empty(), "{failures}");
    results.into_iter().collect()
}

/// Runs a command and returns all that it printed.
///
/// # Errors
/// With that text, if it fails.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{command:?} failed:\n{printed}");
    Ok(printed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_the_published_hash_of_the_lines() {
        let mut key = Key::default();
        assert_eq!(key.0.digest(), 0x2d06_8005_38d3_94c2);
        ["-O3", "x"].iter().for_each(|line| key.add(line));
        assert_eq!(key.0.digest(), xxhash_rust::xxh3::xxh3_64(b"-O3\nx\n"));
    }
}
