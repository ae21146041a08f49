//! What the test programs share: the cards under test, and starting programs on them.

mod card;
mod process;

pub use card::Card;
pub use process::{Printed, given_path, run, succeed};
