//! The functions that ggml calls, one module for each of its tables.
//!
//! Each is unsafe for the same reason, called "ggml's contract" below: ggml passes back objects
//! that we made, live tensors and graphs, and ranges that it has checked against their tensors.
//! Whatever can fail or panic runs inside [`Card::attempt`](crate::card::Card::attempt).

mod backend;
mod batch;
mod buffer;
mod device;
mod event;
mod gpu;
mod ollama;
mod pinned;
pub mod precedence;
pub mod query;
pub mod registry;
mod transfer;
