//! What the tasks install into the cache, with its pinned versions.

pub mod conda;
pub mod glibc;
pub mod host;
pub mod model;
pub mod pip;
pub mod programs;
pub mod python;
pub mod releases;
pub mod rpc;
pub mod system;
