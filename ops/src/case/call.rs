//! What a node asks of a backend.

use crate::case::Value;

/// An op with its sources and parameters, in the order in which ggml keeps them.
#[derive(Clone, Debug)]
pub struct Call {
    /// Named as in `GGML_OP_MUL_MAT` less the prefix.
    pub op: &'static str,
    /// Of UNARY or GLU. Its number on the host replaces the first parameter.
    pub variant: Option<&'static str>,
    /// With a gap for each absent one.
    pub sources: Vec<Option<Value>>,
    /// The rest are zero.
    pub parameters: Vec<i32>,
}

impl Call {
    pub(crate) fn new(op: &'static str, sources: &[Value]) -> Self {
        let sources = sources.iter().copied().map(Some).collect();
        Self { op, variant: None, sources, parameters: Vec::new() }
    }

    /// Whether it is neither an input nor a view.
    pub fn writes(&self) -> bool {
        !matches!(self.op, "NONE" | "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE")
    }

    pub(crate) fn variant(self, name: &'static str) -> Self {
        Self { variant: Some(name), ..self.integers([0]) }
    }

    pub(crate) fn optional(mut self, sources: &[Option<Value>]) -> Self {
        self.sources.extend(sources);
        self
    }

    pub(crate) fn integers(mut self, values: impl IntoIterator<Item = u64>) -> Self {
        self.parameters.extend(values.into_iter().map(|value| value as i32));
        self
    }

    pub(crate) fn floats(self, values: impl IntoIterator<Item = f32>) -> Self {
        self.integers(values.into_iter().map(|value| value.to_bits().into()))
    }
}
