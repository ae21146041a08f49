//! What all the buffers and backends of one GPU share.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::{fmt, mem, thread};

use ggml_rs_dispatch::OFFLOAD_TOKENS;
use ggml_rs_ffi::{ForeignBackend, ForeignDevice, Host, Node};
use ggml_rs_kernels_common::{Command, Device, Stream, Vendor};

use crate::counters::{self, Counters, Fate};
use crate::error::{self, Error};
use crate::failures::Failures;
use crate::graph::partition::Planner;
use crate::graph::translate::product_tokens;
use crate::profile::{self, Tuning};
use crate::settings::Settings;
use crate::{lock, stock};

pub struct Card {
    pub host: &'static Host,
    pub device: Arc<dyn Device>,
    pub settings: Settings,
    pub tuning: Tuning,
    pub counters: Mutex<Counters>,
    pub failures: Failures,
    /// The stock backends that freed backends of ours have left.
    pub idle_stock: Mutex<Vec<ForeignBackend>>,
    name: CString,
    index: usize,
    stock_name: Option<&'static str>,
    stock: OnceLock<Option<ForeignDevice>>,
    /// Idle streams for synchronous transfers, so that threads do not wait for each other's.
    streams: Mutex<Vec<Box<dyn Stream>>>,
    first_refusal: Once,
    freed_buffers: AtomicU64,
}

impl Card {
    pub fn new(
        host: &'static Host,
        vendor: Vendor,
        index: usize,
        device: Arc<dyn Device>,
        settings: &Settings,
    ) -> Self {
        Self {
            host,
            tuning: profile::find(vendor, device.info(), settings),
            device,
            settings: settings.clone(),
            counters: Mutex::default(),
            failures: Failures::default(),
            idle_stock: Mutex::default(),
            name: c_string(&format!("{}{index}", vendor.name)),
            index,
            stock_name: vendor.stock_name,
            stock: OnceLock::new(),
            streams: Mutex::default(),
            first_refusal: Once::new(),
            freed_buffers: AtomicU64::new(0),
        }
    }

    pub fn name(&self) -> &CStr {
        &self.name
    }

    /// The stock device to delegate to. It is looked up late, since its backend may be loaded after
    /// us, and only once, since the sizes of tensors depend on the answer.
    pub fn stock(&self) -> Option<&ForeignDevice> {
        let find = || {
            let address =
                self.device.info().pci_address.as_ref().filter(|_| self.settings.delegate);
            let stock = self
                .stock_name
                .zip(address)
                .and_then(|(name, at)| stock::find(self.host, name, at, self.index));
            match &stock {
                Some(stock) => tracing::info!("{self} delegates to {}", stock.name()),
                None => tracing::info!("{self} runs its own kernels only"),
            }
            stock
        };
        self.stock.get_or_init(find).as_ref()
    }

    /// Whether a graph that holds `node` can be computed here.
    pub fn supports(&self, node: Node<'_>) -> bool {
        let stock_supports =
            |node: Node<'_>| self.stock().is_some_and(|stock| stock.supports(node));
        let planner = Planner { policy: &self.tuning.policy, stock_supports: &stock_supports };
        let refusal = planner.admit(node).err();
        if let Some(refusal) = refusal.filter(|_| counters::wanted()) {
            lock(&self.counters).count(node, Fate::Refused(refusal));
        }
        if refusal.is_some() && self.settings.delegate && self.stock_name.is_none() {
            self.first_refusal.call_once(|| self.warn_of_the_cpu(node));
        }
        refusal.is_none()
    }

    /// The text comes out right, so nothing else would tell the user why it comes slowly.
    fn warn_of_the_cpu(&self, node: Node<'_>) {
        tracing::warn!(
            "{self} cannot delegate to a stock backend, so nodes that it has no kernel for, such \
             as {}, run on the CPU, which is slow; GGML_RS_LOG=info lists them",
            node.op_name()
        );
    }

    /// Whether `node` should run here although its weights are in host memory.
    pub fn offloads(&self, node: Node<'_>) -> bool {
        match self.stock() {
            Some(stock) => stock.offloads(node),
            None => product_tokens(node).is_some_and(|tokens| tokens >= OFFLOAD_TOKENS),
        }
    }

    /// The bytes to reserve for `node`. Stock's kernels need row padding and attention scratch.
    pub fn allocation_bytes(&self, node: Node<'_>) -> usize {
        self.stock().map_or_else(|| node.bytes(), |stock| stock.allocation_bytes(node))
    }

    /// Runs a transfer or a fill, and waits for it.
    ///
    /// # Safety
    /// The memory that `command` reaches is valid.
    pub unsafe fn run_now(&self, command: Command) -> Result<(), Error> {
        let idle = lock(&self.streams).pop();
        let mut stream = idle.map_or_else(|| self.device.stream(), Ok)?;
        // SAFETY: the caller's promise, which need only last until the wait below returns.
        unsafe { stream.submit(&[command]) }.and(stream.wait())?;
        lock(&self.streams).push(stream);
        Ok(())
    }

    /// Runs `work` for a call from ggml, logging a failure or a panic.
    pub fn attempt<T>(
        &self,
        what: impl fmt::Display,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        error::contain(work).flatten().inspect_err(|error| {
            // Logging itself panics on a thread that is exiting.
            let _ = error::contain(|| tracing::error!("{self}: {what}: {error}"));
        })
    }

    /// As [`attempt`](Self::attempt), for a call that cannot report: the next compute of each
    /// backend fails.
    pub fn attempt_or_defer(&self, what: &str, work: impl FnOnce() -> Result<(), Error>) {
        if self.attempt(what, work).is_err() {
            self.failures.note();
        }
    }

    pub fn note_freed_buffer(&self) {
        self.freed_buffers.fetch_add(1, Ordering::Relaxed);
    }

    /// A number that changes whenever device memory is freed.
    pub fn freed_buffers(&self) -> u64 {
        self.freed_buffers.load(Ordering::Relaxed)
    }

    /// Logs and resets the counters.
    pub fn report(&self) {
        let counters = mem::take(&mut *lock(&self.counters));
        if counters.is_empty() {
            return;
        }
        let line = format!("{self} nodes: {counters}");
        // At exit this thread's local storage is gone, and the subscriber needs some.
        if let Ok(thread) = thread::Builder::new().spawn(move || tracing::info!("{line}")) {
            let _ = thread.join();
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name.to_string_lossy())
    }
}

/// `text` for the host. Our names hold no nul, and the driver's came from C strings.
pub fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
