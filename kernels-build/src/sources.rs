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
    /// Their kernels.
    pub kernels: Vec<Kernel>,
}

impl Module {
    /// The source with some of its entry points left out.
    pub fn source_without(&self, symbols: &[&String]) -> String {
        let is_kept = |kernel: &&Kernel| !symbols.contains(&&kernel.symbol());
        source(self.kernels[0].header, self.kernels.iter().filter(is_kept))
    }

    /// The same, where these kernels leave an SM room for one block fewer and so have more registers.
    /// `None` if none of them has a block to give up.
    pub fn with_fewer_blocks(&self, symbols: &[&String]) -> Option<Self> {
        let mut kernels = self.kernels.clone();
        for kernel in kernels.iter_mut().filter(|kernel| symbols.contains(&&kernel.symbol())) {
            kernel.resident_blocks = (kernel.resident_blocks - 1).max(1);
        }
        (kernels != self.kernels).then(|| Self::new(format!("{}_roomier", self.name), kernels))
    }

    fn new(name: String, kernels: Vec<Kernel>) -> Self {
        let source = source(kernels[0].header, &kernels);
        Self { name, source, symbols: kernels.iter().map(Kernel::symbol).collect(), kernels }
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
    let name = format!("{}_{part}", kernels[0].header.trim_end_matches(".h").replace('/', "_"));
    Module::new(name, kernels.iter().copied().cloned().collect())
}

fn source<'a>(header: &str, kernels: impl IntoIterator<Item = &'a Kernel>) -> String {
    let entry_points = kernels.into_iter().map(|kernel| {
        let Kernel { max_threads, resident_blocks, .. } = kernel;
        format!("KERNEL({}, {max_threads}, {resident_blocks}, {kernel})\n", kernel.symbol())
    });
    format!("#include \"{header}\"\n{}", entry_points.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kernel_with_several_blocks_can_give_one_up() {
        let kernel =
            |name, resident_blocks| Kernel { resident_blocks, ..Kernel::new("a.h", name, 256) };
        let module = &modules(&[kernel("a", 1), kernel("b", 4), kernel("c", 4)])[0];
        let [a, b, _] = &module.symbols[..] else { panic!() };
        assert!(module.with_fewer_blocks(&[a]).is_none());
        let source = module.with_fewer_blocks(&[a, b]).unwrap().source;
        assert!(
            source
                .ends_with("(rs_a, 256, 1, a)\nKERNEL(rs_b, 256, 3, b)\nKERNEL(rs_c, 256, 4, c)\n")
        );
    }
}
