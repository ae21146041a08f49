//! What the plugin and the command-line tool share about tuning.
//!
//! A [`profile`] holds what `ggml-rs tune` measured on one card, and [`store`] finds and saves it.
//! The tool reaches the plugin's policy through the [`query`], naming ops as [`case`]s.

#![forbid(unsafe_code)]

pub mod case;
pub mod draft;
pub mod explain;
pub mod force;
pub mod profile;
pub mod query;
mod shipped;
pub mod store;
#[cfg(test)]
mod tests;
mod text;

pub use text::Text;
