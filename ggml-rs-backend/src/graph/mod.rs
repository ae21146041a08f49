//! From a ggml graph to work on a stream.
//!
//! ```text
//! nodes --partition--> units --join--> units --program--> steps --engine--> stream
//!                                                                    `-- cache
//! ```
//!
//! A new graph goes this way a section at a time, so the card works while the rest is planned.

pub mod cache;
mod checked;
mod cpu;
mod engine;
mod join;
pub mod partition;
pub mod preparation;
mod program;
pub mod rounds;
mod spares;
pub mod unit;

pub use engine::Engine;
