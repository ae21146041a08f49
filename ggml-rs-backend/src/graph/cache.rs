//! Recognises the graphs that a backend has seen before.

use std::collections::HashMap;
use std::mem;

use ggml_rs_ffi::Graph;

/// A model with its experts on the CPU has two or three splits per layer, and up to 100 layers.
pub const CAPACITY: usize = 512;

struct Entry<T> {
    uid: Option<u64>,
    signature: Vec<u64>,
    last_use: u64,
    value: T,
}

/// One value for each [key](Graph::key), valid while the graph that has it stays the same.
pub struct Cache<T> {
    entries: HashMap<u64, Entry<T>>,
    clock: u64,
    /// Kept to spare an allocation per lookup.
    signature: Vec<u64>,
}

impl<T> Cache<T> {
    pub fn new() -> Self {
        Self { entries: HashMap::new(), clock: 0, signature: Vec::new() }
    }

    /// The value for `graph`, which must have a node. On a miss `make` supplies it, and may say
    /// that all other values have become invalid.
    pub fn get_or_make<E>(
        &mut self,
        graph: &Graph<'_>,
        make: impl FnOnce() -> Result<(T, Others), E>,
    ) -> Result<&mut T, E> {
        if !self.holds(graph) {
            let (value, others) = make()?;
            if others == Others::Invalid {
                self.clear();
            }
            let signature = mem::take(&mut self.signature);
            let entry = Entry { uid: None, signature, last_use: u64::MAX, value };
            if let Some(replaced) = self.entries.insert(graph.key(), entry) {
                self.signature = replaced.signature;
            }
            self.evict();
        }
        self.clock += 1;
        let entry = self.entries.get_mut(&graph.key()).expect("found or just inserted");
        (entry.uid, entry.last_use) = (graph.uid(), self.clock);
        Ok(&mut entry.value)
    }

    /// On a miss, this leaves the graph's signature in `self.signature`.
    fn holds(&mut self, graph: &Graph<'_>) -> bool {
        let entry = self.entries.get(&graph.key());
        if entry.is_some_and(|entry| entry.uid.is_some() && entry.uid == graph.uid()) {
            return true;
        }
        graph.sign(&mut self.signature);
        entry.is_some_and(|entry| entry.signature == self.signature)
    }

    fn evict(&mut self) {
        if self.entries.len() > CAPACITY
            && let Some((&oldest, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last_use)
        {
            self.entries.remove(&oldest);
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }
}

/// What making a new value did to those already cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Others {
    Valid,
    Invalid,
}
