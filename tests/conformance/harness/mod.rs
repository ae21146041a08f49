//! What the tests are written with.

pub mod constant;
mod counters;
mod lane;
mod operand;
pub mod product;
pub mod routes;
mod scene;
mod setup;
mod suite;

pub use counters::Counters;
pub use scene::Scene;
pub use setup::{Card, Llama, Printed, given_path, plugin_command, run, succeed};
pub use suite::Suite;
