//! From a ggml graph to work on a stream.
//!
//! ```text
//! nodes --translate, fusion--> ops --partition--> units --program--> steps --engine--> stream
//!                                                                      `-- cache
//! ```

mod cache;
mod engine;
mod fusion;
mod partition;
mod program;
mod translate;

pub use engine::Engine;
pub use partition::Planner;
