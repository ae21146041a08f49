//! Compiles the lane engine and the kernel catalogues for the CPU, and writes the table of kernels.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use ggml_rs_core::{Architecture, Kernel, MatrixUnit};
use ggml_rs_kernels_build::{Compiler, Module, in_parallel, modules};
use ggml_rs_ops::catalogue;

use self::names::name;

#[path = "src/names.rs"]
mod names;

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

const CUDA_RUNTIME: &[&str] = &[
    "engine/engine.cpp",
    "engine/fiber.cpp",
    "engine/overlap.cpp",
    "engine/traps.cpp",
    "cuda/barriers.cpp",
    "cuda/copies.cpp",
    "cuda/mma.cpp",
    "cuda/wgmma.cpp",
];

/// A translation unit.
struct Job<'a> {
    compiler: &'a Compiler,
    name: String,
    source: String,
    flags: &'static [&'static str],
}

/// What to compile, and each kernel's name in the table with its symbol.
#[derive(Default)]
struct Work<'a> {
    jobs: Vec<Job<'a>>,
    table: BTreeMap<String, String>,
}

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let program = cc::Build::new().cpp(true).try_get_compiler()?.path().to_owned();
    // Our folder comes first, so that its headers replace the vendor's of the same names.
    let compiler = |vendor: &str| {
        let folders = [vendor, "engine", "fixtures", &format!("../../kernels-{vendor}/device")];
        Compiler::new(program.clone(), folders.map(|folder| root.join(folder)).into())
    };
    let (cuda, hip) = (compiler("cuda")?, compiler("hip")?);

    let mut work = Work::default();
    work.add_cuda(&cuda);
    work.add_hip(&hip)?;
    let runtime = CUDA_RUNTIME.iter().map(|&file| (&cuda, file));
    for (compiler, file) in runtime.chain([(&hip, "hip/matrix_units.cpp")]) {
        let (name, source) = (file.replace('/', "_"), fs::read_to_string(root.join(file))?);
        work.jobs.push(Job { compiler, name, source, flags: &[] });
    }
    let objects = in_parallel(&work.jobs, |Job { compiler, name, source, flags }| {
        Ok(compiler.compile(name, source, &[FLAGS, flags].concat(), "o")?.path)
    })?;
    cc::Build::new().cpp(true).objects(objects).try_compile("kernels")?;
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("kernels.rs"), work.table()?)?)
}

fn fixture(header: &'static str, function: &'static str) -> Kernel {
    Kernel::new(header, function, 256)
}

fn rows_of(vendor: &str) -> impl Iterator<Item = Architecture> {
    Architecture::all().filter(move |it| it.vendor() == vendor)
}

/// The start of a source for `architecture`, with only those of its macros that `text` mentions.
/// Architectures with the same prelude can share a build.
fn prelude(architecture: Architecture, text: &str) -> String {
    let spec = architecture.spec();
    let mut macros = spec.macros();
    macros.retain(|name| text.contains(name));
    if text.contains("MATRIX_SUMS") {
        macros.push(format!("SIMULATED_MATRIX \"{:?}\"", spec.matrix));
    }
    macros.iter().map(|name| format!("#define {name}\n")).collect()
}

impl<'a> Work<'a> {
    fn add_cuda(&mut self, compiler: &'a Compiler) {
        let fixtures = [
            fixture("relay.h", "relay"),
            fixture("reverse.h", "reverse"),
            fixture("wgmma_product.h", "product"),
        ];
        let mut kernels: Vec<_> = rows_of("cuda").flat_map(catalogue).chain(fixtures).collect();
        kernels.retain(|kernel| {
            self.table
                .insert(name(Architecture::Cuda(0), &kernel.symbol()), kernel.symbol())
                .is_none()
        });
        for module in modules(&kernels) {
            let name = format!("{}.cpp", module.name);
            self.jobs.push(Job { compiler, name, source: module.source, flags: KERNEL_FLAGS });
        }
    }

    fn add_hip(&mut self, compiler: &'a Compiler) -> Result<()> {
        let mut texts = BTreeMap::new();
        // The kernels with each prelude, in a namespace named after the first architecture with it.
        let mut twins: BTreeMap<String, (Architecture, Vec<Kernel>)> = BTreeMap::new();
        for architecture in rows_of("hip") {
            let mut kernels = catalogue(architecture);
            kernels.push(fixture("reverse.h", "reverse"));
            if architecture.spec().matrix != MatrixUnit::None {
                kernels.push(fixture("matrix_product.h", "matrix_product"));
            }
            for kernel in kernels {
                if !texts.contains_key(kernel.header) {
                    let source = format!("#include \"{}\"", kernel.header);
                    texts.insert(kernel.header, compiler.with_headers(&source)?);
                }
                let prelude = prelude(architecture, &texts[kernel.header]);
                let (twin, built) = twins.entry(prelude).or_insert((architecture, Vec::new()));
                let symbol = kernel.symbol();
                self.table.insert(name(architecture, &symbol), format!("{twin}_{symbol}"));
                if !built.contains(&kernel) {
                    built.push(kernel);
                }
            }
        }
        for (prelude, (twin, kernels)) in twins {
            for Module { name, source, .. } in modules(&kernels) {
                let source = format!(
                    "{prelude}#define TWIN {twin}\n#include <amdgcn.h>\nnamespace TWIN {{\n{source}}}\n"
                );
                let name = format!("{name}.{twin}.cpp");
                self.jobs.push(Job { compiler, name, source, flags: KERNEL_FLAGS });
            }
        }
        Ok(())
    }

    /// A Rust expression for the pairs of name and kernel.
    fn table(&self) -> Result<String> {
        let mut text = String::from("&[\n");
        for (name, symbol) in &self.table {
            let declaration = format!("unsafe extern \"C\" {{ safe static {symbol}: Kernel; }}");
            writeln!(text, "({name:?}, {{ {declaration} &{symbol} }}),")?;
        }
        Ok(text + "]\n")
    }
}
