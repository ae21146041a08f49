//! What several families share.

pub mod args;
pub(crate) mod checks;
pub mod glu_args;
pub(crate) mod items;
mod precision;
pub(crate) mod steps;
pub(crate) mod teams;
#[cfg(test)]
pub(crate) mod testing;
mod weight;

pub use self::glu_args::Activation;
pub use self::precision::Precision;
pub use self::teams::Teams;
pub use self::weight::Weight;
