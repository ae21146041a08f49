//! Generates the sources that a vendor's compiler is given.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ggml_rs_dispatch::Kernel;

/// The folder of portable headers, to be put on the include path.
pub fn device_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("device")
}

/// The text of `args.h`: the launch structs, as C++.
///
/// # Errors
/// If the `args` module cannot be read or parsed.
pub fn args_header() -> Result<String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/args/mod.rs");
    let mut config = cbindgen::Config {
        pragma_once: true,
        no_includes: true,
        sys_includes: vec!["stdint.h".into()],
        documentation: false,
        ..Default::default()
    };
    config.export.include = launch_structs(source.parent().expect("a file has a folder"))?;
    let mut text = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src(source).generate()?.write(&mut text);
    Ok(String::from_utf8(text)?)
}

/// The structs declared in `folder`. cbindgen emits only those that it is asked for by name.
fn launch_structs(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let text = fs::read_to_string(entry?.path())?;
        let declared = text.lines().filter_map(|line| line.strip_prefix("pub struct "));
        names.extend(declared.map(|rest| rest.trim_end_matches(" {").to_owned()));
    }
    names.sort();
    Ok(names)
}

/// A translation unit: instances of one header's kernels.
#[derive(Debug)]
pub struct Module {
    /// A name that is safe in a file name.
    pub name: String,
    /// The C++ source.
    pub source: String,
    /// The entry points that it defines.
    pub symbols: Vec<String>,
}

impl Module {
    /// The source with some of its entry points left out.
    pub fn source_without(&self, symbols: &[&String]) -> String {
        let is_kept = |line: &&str| {
            !symbols.iter().any(|symbol| line.starts_with(&format!("KERNEL({symbol},")))
        };
        self.source.split_inclusive('\n').filter(is_kept).collect()
    }
}

/// Groups kernels by header, so that a change recompiles, and a run loads, only what it touches.
/// Large groups are cut so that several compilers can share them.
pub fn modules(kernels: &[Kernel]) -> Vec<Module> {
    const MODULE_KERNELS: usize = 10;
    let mut by_header: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for kernel in kernels {
        by_header.entry(kernel.header).or_default().push(kernel);
    }
    let parts = by_header.values().flat_map(|group| group.chunks(MODULE_KERNELS).enumerate());
    parts.map(|(part, kernels)| module(part, kernels)).collect()
}

fn module(part: usize, kernels: &[&Kernel]) -> Module {
    let header = kernels[0].header;
    let entry_points = kernels.iter().map(|kernel| {
        let Kernel { max_threads, resident_blocks, .. } = kernel;
        format!("KERNEL({}, {max_threads}, {resident_blocks}, {kernel})\n", kernel.symbol())
    });
    Module {
        name: format!("{}_{part}", header.trim_end_matches(".h").replace('/', "_")),
        source: format!("#include \"{header}\"\n{}", entry_points.collect::<String>()),
        symbols: kernels.iter().map(|kernel| kernel.symbol()).collect(),
    }
}
