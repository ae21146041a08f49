//! What the build scripts of the vendor crates and the simulator share.

mod args;
mod compiler;
mod settings;
mod sources;
mod targets;

pub use self::compiler::{Compiled, Compiler, in_parallel, run};
pub use self::settings::{architectures, cache_root, program, setting};
pub use self::sources::{Module, modules};
pub use self::targets::{Built, write_targets};
