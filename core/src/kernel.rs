//! Names for kernel instances, and the sizes of their launches.

use std::fmt;
use std::sync::Arc;

/// One instance of a device function template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The header that defines the function, relative to a `device` folder.
    pub header: &'static str,
    /// The function, which takes its launch arguments by constant reference.
    pub function: &'static str,
    /// The template arguments, as C++. They are shared, as planning copies a kernel many times.
    pub template: Arc<Vec<String>>,
    /// The most threads that a launch may have in a block.
    pub max_threads: u32,
    /// How many such blocks must fit one SM, which caps the registers.
    pub resident_blocks: u32,
}

impl Kernel {
    /// A kernel with no cap on registers beyond what its block size implies.
    pub fn new(header: &'static str, function: &'static str, max_threads: u32) -> Self {
        Self { header, function, template: Arc::default(), max_threads, resident_blocks: 1 }
    }

    /// Appends a template argument.
    #[must_use]
    pub fn with(mut self, argument: impl fmt::Display) -> Self {
        Arc::make_mut(&mut self.template).push(argument.to_string());
        self
    }

    /// The entry point's symbol.
    pub fn symbol(&self) -> String {
        let suffixes: usize = self.template.iter().map(|argument| 1 + argument.len()).sum();
        let mut symbol = String::with_capacity("rs_".len() + self.function.len() + suffixes);
        symbol.extend(["rs_", self.function]);
        for argument in self.template.iter() {
            symbol.push('_');
            symbol.push_str(argument);
        }
        symbol
    }
}

/// The C++ name of the instance.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function)?;
        if !self.template.is_empty() {
            write!(f, "<{}>", self.template.join(", "))?;
        }
        Ok(())
    }
}

/// The size of a launch. Grids are one-dimensional, as only that dimension passes 65535 on every
/// vendor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Blocks in the grid.
    pub blocks: u32,
    /// Threads in a block.
    pub threads: u32,
    /// Shared memory of a block, in bytes.
    pub shared_bytes: u32,
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { blocks, threads, shared_bytes } = self;
        write!(f, "{blocks} x {threads} threads, {shared_bytes} B shared")
    }
}
