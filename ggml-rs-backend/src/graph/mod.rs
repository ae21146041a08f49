//! From a ggml graph to work on a stream.
//!
//! ```text
//! nodes --translate--------> ops --partition--> units --program--> steps --engine--> stream
//!    |---pattern, fusion----|     merge, projections                         `-- cache
//!    `---row_fusion, routing, weighting
//! ```

mod attention;
pub mod cache;
mod chain;
mod cpu;
mod engine;
mod footprint;
mod function;
pub mod fusion;
mod merge;
pub mod partition;
pub mod pattern;
mod precision;
mod program;
mod projections;
mod routing;
mod row_fusion;
pub mod translate;
mod weighting;

pub use engine::Engine;
