//! The entries of one profile.

use std::collections::HashMap;

use ggml_rs_core::Standing;
use ggml_rs_ops::matmul::Choice;

use crate::{Key, Tokens};

/// What was measured for one matmul over a range of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The matmul.
    pub key: Key,
    /// The token counts that it speaks for.
    pub tokens: Tokens,
    /// The fastest of our kernels; `None` if nothing beat the built-in default.
    pub choice: Option<Choice>,
    /// Whether that beat stock; `None` if there was no stock backend to time.
    pub standing: Option<Standing>,
    /// Its line in the profile.
    pub line: usize,
}

/// Entries, by matmul.
#[derive(Clone, Debug)]
pub struct Table {
    /// Where they come from, for the user.
    pub origin: String,
    entries: HashMap<Key, Vec<Entry>>,
}

impl Table {
    /// Sorts `entries` by matmul.
    pub fn new(origin: String, entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut table = Self { origin, entries: HashMap::new() };
        for entry in entries {
            table.entries.entry(entry.key).or_default().push(entry);
        }
        table
    }

    /// The matmuls that it has entries for.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.entries.keys().copied()
    }

    /// The entries of the most similar matmul, if its sides are within half as long again.
    pub(crate) fn near(&self, key: &Key) -> &[Entry] {
        let apart = |a: usize, b: usize| 1024 * a.max(b) / a.min(b).max(1);
        let sides = |it: &Key| {
            [apart(it.matrix.depth, key.matrix.depth), apart(it.matrix.rows, key.matrix.rows)]
        };
        let is_near = |it: &Key| {
            Key { matrix: key.matrix, ..*it } == *key && sides(it).iter().all(|&side| side <= 1536)
        };
        let nearest =
            self.keys().filter(is_near).min_by_key(|it| (sides(it).iter().sum::<usize>(), *it));
        nearest.map_or(&[], |key| self.of(&key))
    }

    pub(crate) fn of(&self, key: &Key) -> &[Entry] {
        self.entries.get(key).map_or(&[], Vec::as_slice)
    }
}
