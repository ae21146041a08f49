//! Small ggml graphs, and what they compute in f64.
//!
//! A case describes its graph as data, with ops by name, so one runner serves every family and any
//! backend of any host.

mod call;
mod memory;
mod scene;

pub use self::call::Call;
pub use self::memory::{Memory, positions};
pub use self::scene::{Expectation, Node, Scene, Value, Weights};

/// The tolerance of an op that moves or picks values.
pub(crate) const EXACT: f64 = 0.0;
/// That of F32 arithmetic with approximate functions.
pub(crate) const SINGLE: f64 = 2e-5;
/// That of operands which are rounded to FP16 or TF32.
pub(crate) const HALF: f64 = 2e-3;
/// That of activations which are rounded to 8 bits, or to BF16.
pub(crate) const BYTE: f64 = 1.5e-2;

/// One graph.
pub struct Case {
    /// What sets it apart from its family's others.
    pub name: String,
    build: Box<dyn Fn(&mut Scene<'_>)>,
}

impl Case {
    pub(crate) fn new(name: impl Into<String>, build: impl Fn(&mut Scene<'_>) + 'static) -> Self {
        Self { name: name.into(), build: Box::new(build) }
    }

    /// Its graph, with the same inputs every time.
    pub fn scene<'a>(&self, weights: &'a Weights<'a>) -> Scene<'a> {
        let mut scene = Scene::new(weights);
        (self.build)(&mut scene);
        scene
    }
}
