//! Builds and runs graphs on any device of a ggml host, as an application would.
//!
//! Only ggml's public API is used, found at run time, so one binary serves every host and sees a
//! plugin exactly as llama.cpp does. ggml aborts the process when it is given shapes that do not
//! fit an op; callers that must survive that use a child process.
//!
//! [`case`] is the list of ops that the benchmark times, [`random`] makes their inputs and
//! [`reference`](mod@reference) says what the results should be. [`llama`] runs whole models.

mod api;
pub mod check;
mod context;
mod device;
mod host;
pub mod llama;
mod plugin;
pub mod random;
pub mod reference;
mod tensor;
pub mod workload;

pub use context::{Buffer, Context, Graph, Usage};
pub use device::{Backend, BufferType, Device, Event};
pub use ggml_rs_core::Format;
pub use ggml_rs_tuning::case;
pub use host::{Host, OldHost};
pub use plugin::Plugin;
pub use tensor::{Precision, Tensor};
