//! What the tests are written with.

pub mod constant;
mod counters;
mod lane;
mod llama;
mod operand;
pub mod product;
pub mod routes;
mod scene;
mod suite;

pub use counters::Counters;
pub use ggml_rs_tests::{Card, Printed, given_path, run, succeed};
pub use llama::{Llama, plugin_command};
pub use scene::Scene;
pub use suite::Suite;
