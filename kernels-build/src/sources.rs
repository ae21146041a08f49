//! Generates the sources that a vendor's compiler is given.

use std::collections::BTreeMap;

use ggml_rs_core::Kernel;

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
