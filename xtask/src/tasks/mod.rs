//! One module for each command.

pub mod demo;
pub mod dist;
pub mod exec;
pub mod family;
pub mod install;
pub mod lint;
pub mod test;
