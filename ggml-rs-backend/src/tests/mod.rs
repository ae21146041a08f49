//! Tests of planning and replay, on graphs that the pinned host builds and a device that only takes
//! notes.

pub mod builder;
mod engine;
mod fusion;
mod grouped_matmul;
mod mock;
mod ollama;
mod order;
mod partition;
mod preparation;
mod reading;
mod row_fusion;
