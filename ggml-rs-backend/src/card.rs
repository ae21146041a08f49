//! What all the buffers and backends of one GPU share.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, mem};

use ggml_rs_ffi::{Host, Node};
use ggml_rs_kernels_common::{
    Command, Device, Memory, MemoryUsage, Stream, Vendor, available_host_memory,
};

use crate::counters::{self, Counters, Fate};
use crate::crosscheck::Crosscheck;
use crate::error::{self, Error};
use crate::failures::Failures;
use crate::graph::partition::Planner;
use crate::mailbox::{self, Mailbox};
use crate::profile::{self, Tuning};
use crate::settings::Settings;
use crate::stock::{self, Idle, StockDevice};
use crate::trial::Trial;
use crate::verdicts::Verdicts;
use crate::{lock, logging};
use ggml_rs_ops::matmul;

pub struct Card {
    pub host: &'static Host,
    pub device: Arc<dyn Device>,
    pub index: usize,
    pub settings: Settings,
    pub tuning: Tuning,
    pub trial: Trial,
    pub counters: Mutex<Counters>,
    pub failures: Failures,
    pub mailbox: Mailbox,
    /// The stock backends that freed backends of ours have left.
    pub idle_stock: Mutex<Idle>,
    name: CString,
    stock_name: Option<&'static str>,
    twin: OnceLock<Option<StockDevice>>,
    delegates: OnceLock<bool>,
    crosscheck: OnceLock<Option<Crosscheck>>,
    /// Idle streams for synchronous transfers, so that threads do not wait for each other's.
    streams: Mutex<Vec<Box<dyn Stream>>>,
    /// The ops refused with no stock backend to take them; `None` once the user has been told.
    refused: Mutex<Option<BTreeSet<&'static str>>>,
    verdicts: Verdicts,
    freed_buffers: AtomicU64,
    pub has_computed: AtomicBool,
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
            trial: Trial::default(),
            counters: Mutex::default(),
            failures: Failures::default(),
            mailbox: Mailbox::default(),
            idle_stock: Mutex::default(),
            name: c_string(&format!("{}{index}", vendor.name)),
            index,
            stock_name: vendor.stock_name,
            twin: OnceLock::new(),
            delegates: OnceLock::new(),
            crosscheck: OnceLock::new(),
            streams: Mutex::default(),
            refused: Mutex::new(settings.delegate.then(BTreeSet::new)),
            verdicts: Verdicts::default(),
            freed_buffers: AtomicU64::new(0),
            has_computed: AtomicBool::new(false),
        }
    }

    pub fn name(&self) -> &CStr {
        &self.name
    }

    /// The stock backend's device for this card. It is looked up late, since that backend may be
    /// loaded after us, and only once, since the sizes of tensors depend on the answer.
    pub fn twin(&self) -> Option<&StockDevice> {
        let address = self.device.info().pci_address.as_ref();
        self.twin
            .get_or_init(|| stock::find(self.host, self.stock_name?, address?, self.index))
            .as_ref()
    }

    /// The same, if nodes may be delegated to it.
    pub fn stock(&self) -> Option<&StockDevice> {
        let decide = || {
            let stock = self.settings.delegate.then(|| self.twin()).flatten();
            let stock = stock.filter(|stock| stock.takes_our_buffers());
            match stock {
                Some(stock) => tracing::info!("{self} delegates to {}", stock.foreign.name()),
                None => tracing::info!("{self} runs its own kernels only"),
            }
            stock.is_some()
        };
        self.delegates.get_or_init(decide).then(|| self.twin()).flatten()
    }

    /// What is known of the ops of a host that we were not tested on. It is looked up late, since
    /// the CPU backend may be loaded after us.
    pub fn crosscheck(&self) -> Option<&Crosscheck> {
        self.crosscheck.get_or_init(|| Crosscheck::open(self.host, self.device.info())).as_ref()
    }

    /// Whether a graph that holds `node` can be computed here.
    pub fn supports(&self, node: Node<'_>) -> bool {
        let stock_supports =
            |node: Node<'_>| self.stock().is_some_and(|stock| stock.foreign.supports(node));
        let planner = Planner {
            crosscheck: self.crosscheck(),
            ..Planner::new(&self.tuning.policy, &stock_supports)
        };
        let refusal = planner.admit(node, &self.verdicts).err();
        if let Some(refusal) = refusal {
            self.note_refusal(node);
            if counters::wanted() {
                lock(&self.counters).count(node, Fate::Refused(refusal));
            }
        }
        refusal.is_none()
    }

    /// Notes that the CPU gets `node`.
    pub fn note_refusal(&self, node: Node<'_>) {
        if self.stock().is_none() {
            lock(&self.refused).iter_mut().for_each(|ops| ops.extend([node.op_name()]));
        }
    }

    /// The text comes out right, so nothing else would tell the user why it comes slowly. By the
    /// time that a graph is computed, the host has asked about all of its nodes.
    pub fn warn_of_the_cpu(&self) {
        let Some(ops) = lock(&self.refused).take_if(|ops| !ops.is_empty()) else { return };
        tracing::warn!(
            "{self} has no stock backend to delegate to, so some nodes run on the CPU, which can \
             make a model several times slower: {}",
            Vec::from_iter(ops).join(", ")
        );
    }

    /// Whether `node` should run here although its weights are in host memory.
    pub fn offloads(&self, node: Node<'_>) -> bool {
        match self.stock() {
            Some(stock) => stock.foreign.offloads(node),
            None => {
                matmul::tokens_of(node).is_some_and(|n| n >= self.settings.stock.offload_tokens)
            }
        }
    }

    /// The bytes to reserve for `node`. Stock's kernels need row padding and attention scratch.
    pub fn allocation_bytes(&self, node: Node<'_>) -> usize {
        self.stock().map_or_else(|| node.bytes(), |stock| stock.foreign.allocation_bytes(node))
    }

    /// Where tensors are allocated.
    pub fn tensor_memory(&self) -> Memory {
        if self.settings.stock.is_unified { Memory::Managed } else { Memory::Device }
    }

    /// The room for tensors. As ggml's CUDA backend does, and its ROCm backend does not, this
    /// counts the host's free memory where the card shares or can spill into it.
    pub fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        let mut usage = self.device.memory_usage()?;
        let is_shared = self.settings.stock.is_unified || self.device.info().integrated;
        if is_shared && self.stock_name == Some("CUDA") {
            usage.free = available_host_memory()?;
        }
        Ok(usage)
    }

    /// Runs a transfer or a fill, and waits for it.
    ///
    /// # Safety
    /// The memory that `command` reaches is valid.
    pub unsafe fn run_now(&self, command: Command) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.run_all_now(&[command]) }
    }

    /// The same for several, with one wait.
    ///
    /// # Safety
    /// As for [`run_now`](Self::run_now).
    pub unsafe fn run_all_now(&self, commands: &[Command]) -> Result<(), Error> {
        self.mailbox.settle(self, commands.iter().flat_map(mailbox::reach))?;
        // SAFETY: the caller's promise.
        unsafe { self.run_unsettled(commands) }
    }

    /// The same, whatever the mailbox holds.
    ///
    /// # Safety
    /// As for [`run_now`](Self::run_now).
    pub unsafe fn run_unsettled(&self, commands: &[Command]) -> Result<(), Error> {
        let idle = lock(&self.streams).pop();
        let mut stream = idle.map_or_else(|| self.device.stream(), Ok)?;
        // SAFETY: the caller's promise, which need only last until the wait below returns.
        unsafe { stream.submit(commands) }.and(stream.wait())?;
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
        // They stay true, but would outlive their model.
        self.verdicts.forget();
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
        logging::at_exit(move || tracing::info!("{line}"));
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
