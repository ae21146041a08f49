//! What the tests are written with.

pub mod constant;
mod counters;
pub mod product;
mod scene;
mod setup;
mod suite;

pub use counters::Counters;
pub use scene::Scene;
pub use setup::{Card, Llama, Printed, given_path, plugin_command, run, succeed};
pub use suite::Suite;
