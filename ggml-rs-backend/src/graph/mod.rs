//! From a ggml graph to work on a stream.
//!
//! ```text
//! nodes --translate, fusion--> ops --partition--> units --program--> steps --engine--> stream
//!                                                                      `-- cache
//! ```

pub mod cache;
mod engine;
pub mod fusion;
pub mod partition;
mod program;
pub mod translate;

pub use engine::Engine;
pub use partition::Planner;
