//! The ops that the plugin computes, a folder for each family.
//!
//! ```text
//! graph -> read nodes -> fuse -> plan -> join -> lower -> submit
//! ```
//!
//! | File | Holds |
//! |---|---|
//! | `mod.rs` | The [`Family`], and each op's [`Op`] |
//! | `op.rs` | What each op computes, and how it is read from a ggml node |
//! | `fusion.rs` | The runs of nodes that become one op |
//! | `plan.rs` | Pure functions from an op and a card to kernels, or to a refusal |
//! | `args.rs` | The launch structs, from which the build derives `args.h` |
//! | `launch.rs` | Fills those in. Nothing is decided there |
//! | `cases.rs` | Graphs, and what they compute in f64 |
//! | `*.h` | The portable kernels. Tuned ones lie under the same family name in a vendor's crate |

#![forbid(unsafe_code)]

/// Declares each family's module, and lists their [`Family`]s.
macro_rules! families {
    ($($name:ident,)*) => {
        $(pub mod $name;)*
        pub(crate) const FAMILIES: &[crate::Family] = &[$($name::FAMILY),*];
        // Apart from the rest, so that a plugin links none of them.
        pub(crate) const CASES: &[fn() -> Vec<crate::case::Case>] = &[$($name::cases::all),*];
    };
}

pub mod case;
pub mod common;
mod family;
pub mod fused;
pub mod fusion;
mod op;
mod plan;

families! {
    attention,
    matmul,
    top_k,
    routing,
    elementwise,
    copy,
    norm,
    rope,
    reduce,
    triangular,
    recurrent,
    sparse,
    hyper_connections,
    convolution,
    resample,
}

pub use family::{Family, NO_KERNEL};
pub use op::Op;
pub use plan::Plan;

use ggml_rs_core::{Architecture, Kernel, Refusal};
use ggml_rs_ffi::{Fields, Node};

/// Every family, in the order in which their fusions are tried.
pub fn families() -> impl Iterator<Item = &'static Family> {
    FAMILIES.iter().chain(fused::FAMILIES)
}

/// Every family's name, and its cases.
pub fn cases() -> impl Iterator<Item = (&'static str, Vec<case::Case>)> {
    families().zip(CASES.iter().chain(fused::CASES)).map(|(family, cases)| (family.name, cases()))
}

/// The op that `node` stands for.
///
/// # Errors
/// If no family knows it, or it has anything that its family does not read.
pub fn read(node: Node<'_>) -> Result<Box<dyn Op>, Refusal> {
    Ok(identify(node)?.1)
}

/// The same, after its family's name.
///
/// # Errors
/// As for [`read`].
pub fn identify(node: Node<'_>) -> Result<(&'static str, Box<dyn Op>), Refusal> {
    let mut answers = families().map(|it| Ok((it.name, Fields::read(node, it.read)?)));
    answers.find(|answer| !matches!(answer, Err(NO_KERNEL))).unwrap_or(Err(NO_KERNEL))
}

/// The names of the families that have ops of their own, and do not only join those of others.
pub fn family_names() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().map(|family| family.name)
}

/// Every kernel that a plan for `architecture` can name. Builds compile exactly these.
pub fn catalogue(architecture: Architecture) -> Vec<Kernel> {
    families().flat_map(|family| (family.kernels)(architecture)).collect()
}

/// The folder in which the portable kernels' headers lie.
pub const SOURCE_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
