//! Reads a node, and refuses it if anything is left unread.
//!
//! ggml gives an op a new meaning by adding a source, a parameter or a flag, and its structs keep
//! their sizes. Ignoring the addition would compute the old meaning with no sign of a fault.

use std::cell::Cell;

use ggml_rs_core::{Refusal, Tensor};

use crate::{Node, raw};

/// A node's sources and parameters, each of which is marked as it is read.
pub struct Fields<'a> {
    node: Node<'a>,
    sources: Cell<u16>,
    parameters: Cell<u16>,
}

impl<'a> Fields<'a> {
    /// What `read` makes of `node`.
    ///
    /// # Errors
    /// If it leaves a source unread, or a parameter that is not zero; or if a flag is unknown.
    pub fn read<T>(
        node: Node<'a>,
        read: impl FnOnce(&Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let fields = Self { node, sources: Cell::new(0), parameters: Cell::new(0) };
        let value = read(&fields)?;
        let unread = |marks: &Cell<u16>, index: usize| marks.get() >> index & 1 == 0;
        if (0..raw::MAX_SOURCES).any(|i| node.source(i).is_some() && unread(&fields.sources, i)) {
            return Err(Refusal::Unsupported("an unknown operand"));
        }
        let mut parameters = node.parameters().iter().enumerate();
        if parameters.any(|(i, &value)| value != 0 && unread(&fields.parameters, i)) {
            return Err(Refusal::Unsupported("an unknown parameter"));
        }
        if node.sources().chain([node]).any(|tensor| tensor.flags() & !raw::KNOWN_FLAGS != 0) {
            return Err(Refusal::Unsupported("an unknown flag"));
        }
        Ok(value)
    }

    /// The node itself. What is read through it is not marked.
    pub fn node(&self) -> Node<'a> {
        self.node
    }

    /// The tensor that the node writes.
    pub fn output(&self) -> Result<Tensor, Refusal> {
        self.node.describe()
    }

    /// The source at `index`, as a node.
    pub fn source(&self, index: usize) -> Option<Node<'a>> {
        self.sources.update(|marks| marks | 1 << index);
        self.node.source(index)
    }

    /// A source that the op may lack.
    pub fn optional(&self, index: usize) -> Result<Option<Tensor>, Refusal> {
        self.source(index).map(Node::describe).transpose()
    }

    /// A source that the op must have.
    pub fn operand(&self, index: usize) -> Result<Tensor, Refusal> {
        self.optional(index)?.ok_or(Refusal::Unsupported("a missing operand"))
    }

    /// Accepts a source that only names the memory which the node writes.
    pub fn destination(&self, index: usize) {
        self.source(index);
    }

    /// A parameter that may hold any integer.
    pub fn integer(&self, index: usize) -> i32 {
        self.parameters.update(|marks| marks | 1 << index);
        self.node.parameters()[index]
    }

    /// A parameter that holds a size or a count.
    pub fn count(&self, index: usize) -> Result<u64, Refusal> {
        self.integer(index).try_into().or(Err(Refusal::Unsupported("a negative parameter")))
    }

    /// A parameter that holds a float.
    pub fn float(&self, index: usize) -> f32 {
        f32::from_bits(self.integer(index).cast_unsigned())
    }

    /// What `meanings` gives for a parameter that holds one of an enum's values.
    pub fn choice<T: Copy>(&self, index: usize, meanings: &[(i32, T)]) -> Result<T, Refusal> {
        let value = self.integer(index);
        let meaning = meanings.iter().find(|meaning| meaning.0 == value).map(|meaning| meaning.1);
        meaning.ok_or(Refusal::Unsupported("an unknown value of a parameter"))
    }

    /// A parameter that holds 0 or 1.
    pub fn boolean(&self, index: usize) -> Result<bool, Refusal> {
        self.choice(index, &[(0, false), (1, true)])
    }

    /// The name of a UNARY or GLU node's variant, which hosts number differently.
    pub fn variant(&self) -> &'static str {
        self.integer(0);
        self.node.op_name()
    }
}
