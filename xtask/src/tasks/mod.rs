//! One module for each command, and the wheel that `dist` makes.

pub mod demo;
pub mod dist;
pub mod exec;
pub mod family;
pub mod install;
pub mod lint;
pub mod test;
pub mod wheel;
