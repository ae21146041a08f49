//! Compiles the lane engine and the kernel catalogues for the CPU, and writes the table of kernels.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use ggml_rs_dispatch::Architecture::{Cuda, Hip};
use ggml_rs_dispatch::{Kernel, catalogue};
use ggml_rs_kernels_common::build::{Compiler, in_parallel, modules};

use self::AmdFamily::*;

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
    "engine/traps.cpp",
    "cuda/barriers.cpp",
    "cuda/copies.cpp",
    "cuda/mma.cpp",
    "cuda/wgmma.cpp",
];

/// One architecture of each of AMD's families.
const AMD: [(u32, AmdFamily); 7] = [
    (0x906, Gcn5),
    (0x908, Cdna1),
    (0x90a, Cdna2),
    (0x942, Cdna3),
    (0x1030, Rdna2),
    (0x1100, Rdna3),
    (0x1200, Rdna4),
];

/// The AMD GPUs that run the same source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum AmdFamily {
    Gcn5,
    Cdna1,
    Cdna2,
    Cdna3,
    Rdna2,
    Rdna3,
    Rdna4,
}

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
    work.add_hip(&hip);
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

/// The family whose build of a kernel serves `family` too, since the source is the same for both.
fn twin(family: AmdFamily, kernel: &Kernel) -> AmdFamily {
    match (family, kernel.function) {
        (Cdna1, "matmul_matrix") if kernel.template[0] != "BF16" => Cdna3,
        (_, "matmul_matrix" | "matrix_product") => family,
        (Gcn5 | Cdna1 | Cdna2 | Cdna3, _) => Gcn5,
        // These have another dot product.
        (Rdna3 | Rdna4, "matvec") => Rdna3,
        (Rdna2 | Rdna3 | Rdna4, _) => Rdna2,
    }
}

/// Those of clang's macros for a family that the source tests.
fn macros(family: AmdFamily) -> &'static [&'static str] {
    match family {
        Gcn5 | Cdna3 => &["__GFX9__"],
        Cdna1 => &["__GFX9__", "__gfx908__"],
        Cdna2 => &["__GFX9__", "__gfx90a__"],
        Rdna2 => &["__GFX10__"],
        Rdna3 => &["__GFX11__"],
        Rdna4 => &["__GFX12__"],
    }
}

impl<'a> Work<'a> {
    fn add_cuda(&mut self, compiler: &'a Compiler) {
        let fixtures = vec![fixture("reverse.h", "reverse"), fixture("wgmma_product.h", "product")];
        let mut kernels = [catalogue(Cuda(90)), catalogue(Cuda(75)), fixtures].concat();
        kernels.retain(|kernel| self.table.insert(kernel.symbol(), kernel.symbol()).is_none());
        for module in modules(&kernels) {
            let name = format!("{}.cpp", module.name);
            self.jobs.push(Job { compiler, name, source: module.source, flags: KERNEL_FLAGS });
        }
    }

    fn add_hip(&mut self, compiler: &'a Compiler) {
        let mut twins: BTreeMap<AmdFamily, Vec<Kernel>> = BTreeMap::new();
        for (digits, family) in AMD {
            let (spec, mut kernels) = (Hip(digits).spec(), catalogue(Hip(digits)));
            kernels.push(fixture("reverse.h", "reverse"));
            if !matches!(family, Gcn5 | Rdna2) {
                kernels.push(fixture("matrix_product.h", "matrix_product"));
            }
            for kernel in kernels {
                let (twin, symbol) = (twin(family, &kernel), kernel.symbol());
                let name = format!("{:?}{}/{symbol}", spec.matrix, spec.warp_size);
                self.table.insert(name, format!("{twin:?}_{symbol}"));
                let built = twins.entry(twin).or_default();
                if !built.contains(&kernel) {
                    built.push(kernel);
                }
            }
        }
        for (twin, kernels) in twins {
            let defines: String =
                macros(twin).iter().map(|name| format!("#define {name}\n")).collect();
            for module in modules(&kernels) {
                let source = format!(
                    "{defines}#define TWIN {twin:?}\n#include <amdgcn.h>\nnamespace TWIN {{\n{}}}\n",
                    module.source
                );
                let name = format!("{}.{twin:?}.cpp", module.name);
                self.jobs.push(Job { compiler, name, source, flags: KERNEL_FLAGS });
            }
        }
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
