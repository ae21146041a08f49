//! What the tests are written with.

pub mod constant;
mod counters;
pub mod daemon;
pub mod footprint;
pub mod libllama;
mod linear;
mod llama;
pub mod matmul;
pub mod native;
mod operand;
pub mod release;
pub mod routes;
mod scene;
pub mod server;
mod suite;
pub mod tiny;
mod tool;

pub use counters::Counters;
pub use ggml_rs_tests::{Card, Printed, given_path, run, succeed};
pub use llama::{Llama, plugin_command};
pub use scene::Scene;
pub use suite::{Child, Suite};
pub use tool::Tool;
