//! Runs graphs on one stream of ours and one of stock's.

use std::collections::BTreeSet;

use ggml_rs_core::{COUNTER_BYTES, SCRATCH_LIMIT};
use ggml_rs_dispatch::{Memo, Policy};
use ggml_rs_ffi::{AllocationDeps, Graph, Node};
use ggml_rs_kernels_common::{Allocation, Command, Event, Memory, Recording, Stream, Transfer};
use ggml_rs_ops::matmul::Matmul;

use super::cache::{Cache, Others};
use super::partition::{Planner, Section};
use super::preparation::Preparations;
use super::program::{self, Mode, Program, Step};
use super::spares::Spares;
use super::unit::{Unit, has_work};
use super::{checked, cpu};
use crate::card::Card;
use crate::counters::{self, Counters, Fate};
use crate::error::{self, Error};
use crate::failures::Seen;
use crate::lock;
use crate::mailbox::Receipt;
use crate::staging::Staging;
use crate::stock::Delegate;

/// The state of one ggml backend.
pub struct Engine {
    programs: Cache<Program>,
    preparations: Preparations,
    runner: Runner,
    /// The card's count of freed buffers when `programs` was last known to be valid.
    freed_buffers: u64,
    failures: Seen,
    /// The last of the card's trials that the policy follows.
    trial: u64,
    /// The most of our scratch memory and of stock's pool that a reserved graph needs.
    reserved: (u64, u64),
    /// Made for the first upload that suits it. The inner `None` leaves all to the driver.
    staging: Option<Option<Staging>>,
    receipt: Receipt,
}

struct Runner {
    card: &'static Card,
    /// The card's, unless `ggml-rs` has steered it.
    policy: Policy,
    /// Whether it has. What forced kernels give says nothing about the host.
    is_forced: bool,
    stream: Box<dyn Stream>,
    stock: Option<Box<dyn Delegate>>,
    /// Marks our work for another stream to follow.
    fork: Box<dyn Event>,
    /// Marks stock's work for our stream to follow.
    join: Box<dyn Event>,
    scratch: Option<Box<dyn Allocation>>,
    scratch_bytes: u64,
    /// How often stock's pool may have changed since work of stock's was first recorded.
    pool_moves: Option<u64>,
    spares: Spares,
}

impl Engine {
    pub fn new(card: &'static Card, stock: Option<Box<dyn Delegate>>) -> Result<Self, Error> {
        let runner = Runner {
            card,
            policy: card.tuning.policy.clone(),
            is_forced: false,
            stream: card.device.stream()?,
            stock,
            fork: card.device.event()?,
            join: card.device.event()?,
            scratch: None,
            scratch_bytes: 0,
            pool_moves: None,
            spares: Spares::default(),
        };
        let (freed_buffers, failures) = (card.freed_buffers(), card.failures.seen_so_far());
        Ok(Self {
            programs: Cache::new(),
            preparations: Preparations::default(),
            runner,
            freed_buffers,
            failures,
            trial: 0,
            reserved: (0, 0),
            staging: None,
            receipt: Receipt::default(),
        })
    }

    /// Our stream, behind all inputs that have been written. Between calls it is behind all of
    /// stock's work too, so it stands for both.
    pub fn stream(&mut self) -> Result<&mut dyn Stream, Error> {
        self.runner.card.mailbox.deliver(&mut *self.runner.stream, &mut self.receipt)?;
        Ok(&mut *self.runner.stream)
    }

    /// Blocks until all queued work is done.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.runner.stream.wait()?;
        self.runner.card.mailbox.acknowledge(&self.receipt);
        Ok(())
    }

    /// Queues an upload from memory that is not known to be pinned.
    ///
    /// # Safety
    /// As for [`Stream::submit`].
    pub unsafe fn upload_pageable(&mut self, transfer: Transfer) -> Result<(), Error> {
        self.stream()?;
        let Runner { card, stream, .. } = &mut self.runner;
        let staging = Staging::suits(&transfer)
            .then(|| self.staging.get_or_insert_with(|| Staging::of(card)));
        // SAFETY: the caller's promise. The engine waits for its stream before it drops the buffers.
        Ok(unsafe {
            match staging {
                Some(Some(staging)) => staging.upload(&mut **stream, transfer),
                _ => stream.submit(&[Command::Upload(transfer)]),
            }
        }?)
    }

    /// Plans all later graphs under the policy as `change` leaves it.
    pub fn steer(&mut self, change: impl FnOnce(&mut Policy)) {
        change(&mut self.runner.policy);
        self.runner.is_forced = true;
        self.forget();
    }

    fn forget(&mut self) {
        self.programs.clear();
        self.runner.spares.clear();
    }

    /// Holds our later work back until the work that `other` has queued is done.
    pub fn follow(&mut self, other: &mut Self) -> Result<(), Error> {
        other.runner.stream.signal(&*other.runner.fork)?;
        Ok(self.runner.stream.follow(&*other.runner.fork)?)
    }

    /// Prepares `graph`, before it is allocated, for stock's fusions and ours.
    ///
    /// # Safety
    /// The host has passed it to `graph_optimize`.
    pub unsafe fn optimize(
        &mut self,
        graph: &Graph<'_>,
        deps: &AllocationDeps,
    ) -> Result<(), Error> {
        let mut wiring = self.preparations.wiring(graph);
        if self.runner.card.settings.stock.fuses {
            // SAFETY: the caller's promise.
            unsafe { graph.reorder(self.preparations.order(wiring, graph)) };
        }
        if let Some(stock) = self.runner.stock.as_mut().filter(|_| !graph.is_empty()) {
            stock.optimize(graph, deps)?;
            // It may have moved nodes too.
            wiring = self.preparations.wiring(graph);
        }
        self.preparations.protect_operands(wiring, graph, deps);
        Ok(())
    }

    /// Notes the memory that `graph` needs besides its tensors, and if it `allocates`, takes ours.
    pub fn reserve(&mut self, graph: &Graph<'_>, allocates: bool) -> Result<(), Error> {
        // Made-up addresses may overlap in ways that we refuse.
        let Ok(units) = self.runner.partition(graph) else {
            self.reserved.0 = SCRATCH_LIMIT;
            return Ok(());
        };
        let scratch = program::scratch_bytes(&units);
        self.reserved.0 = self.reserved.0.max(scratch_allocation(scratch));
        for unit in units {
            if let (Unit::Stock(range), Some(stock)) = (unit, &mut self.runner.stock) {
                // SAFETY: stock accepted these nodes.
                self.reserved.1 = self.reserved.1.max(unsafe { stock.measure(graph, range) });
            }
        }
        if allocates {
            self.forget();
            self.runner.reserve_scratch(scratch)?;
        }
        Ok(())
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.reserved.0 + self.reserved.1
    }

    /// Frees the scratch memory, and forgets what was reserved.
    pub fn release(&mut self) -> Result<(), Error> {
        self.runner.stream.wait()?;
        self.forget();
        (self.runner.scratch, self.runner.scratch_bytes, self.reserved) = (None, 0, (0, 0));
        self.runner.stock.iter_mut().for_each(|stock| stock.end_measuring());
        Ok(())
    }

    /// Queues the work of `graph`.
    ///
    /// # Safety
    /// Its tensors are allocated on this card, and stay so until the work is done.
    pub unsafe fn compute(&mut self, graph: &Graph<'_>) -> Result<(), Error> {
        let card = self.runner.card;
        card.failures.check(&mut self.failures, graph)?;
        if graph.is_empty() {
            return Ok(());
        }
        self.stream()?;
        if let Some(rules) = card.trial.news(&mut self.trial) {
            self.steer(|policy| (policy.rules, policy.models) = (rules, [].into()));
        }
        // A recorded copy is tied to its allocation, even if another now has the same address.
        let freed_buffers = card.freed_buffers();
        if self.freed_buffers != freed_buffers {
            self.freed_buffers = freed_buffers;
            self.forget();
        }
        let mut is_new = false;
        let found = self.programs.get_or_make(graph, || {
            is_new = true;
            // SAFETY: the caller's promise.
            self.runner.watching_pool(|runner| unsafe { runner.plan_and_queue(graph) })
        });
        let (program, displaced) = match found {
            Ok(found) => found,
            Err(error) => {
                // The scratch memory that the programs use may be gone.
                self.forget();
                return Err(error);
            }
        };
        // SAFETY: the program was made for this graph, for which the caller vouches.
        let replayed = !is_new && unsafe { self.runner.run(program, graph) }?;
        // Only now, since freeing a program takes time in which the device would be idle.
        displaced.into_iter().for_each(|program| self.runner.spares.salvage(program));
        if counters::wanted() {
            lock(&card.counters).add_run(&program.counters, replayed);
        }
        // The outcomes decide how the graph runs next time.
        if program.has_checks() {
            self.forget();
        }
        Ok(())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Queued work may use the scratch memory and stock's pool. This fails as the process exits.
        let _ = self.wait();
    }
}

/// Rounded up, so that it seldom grows, and with the counters.
fn scratch_allocation(bytes: u64) -> u64 {
    if bytes == 0 { 0 } else { bytes.next_power_of_two() + COUNTER_BYTES }
}

impl Runner {
    fn policy_for(&self, graph: &Graph<'_>) -> Policy {
        let matmuls = graph.nodes().filter_map(Matmul::of);
        self.policy.for_graph(matmuls).into_owned()
    }

    /// With nodes to be `checked`, the planner fuses nothing, and those stay ours.
    fn with_planner<T>(
        &self,
        policy: &Policy,
        checked: &[Node<'_>],
        work: impl FnOnce(Planner<'_>) -> T,
    ) -> T {
        let kept: BTreeSet<_> = checked.iter().map(|node| node.as_ptr()).collect();
        let stock_supports = |node: Node<'_>| {
            !kept.contains(&node.as_ptr()) && self.stock.as_ref().is_some_and(|s| s.supports(node))
        };
        work(Planner {
            fuses: self.card.settings.stock.fuses && checked.is_empty(),
            crosscheck: self.card.crosscheck(),
            ..Planner::new(policy, &stock_supports)
        })
    }

    fn partition(&self, graph: &Graph<'_>) -> Result<Vec<Unit>, Error> {
        self.with_planner(&self.policy_for(graph), &[], |it| it.partition(graph, &mut |_, _| {}))
    }

    /// The nodes of ours in `units` whose ops have yet to prove themselves on this host.
    fn unproven(&self, graph: &Graph<'_>, units: &[Unit]) -> BTreeSet<usize> {
        let Some(crosscheck) = self.card.crosscheck().filter(|_| !self.is_forced) else {
            return BTreeSet::new();
        };
        let planner = Planner::new(&self.policy, &|_| false);
        let is_due = |node| has_work(node) && crosscheck.is_due(node) && planner.can_compute(node);
        let members = units.iter().flat_map(Unit::works).flat_map(|work| &work.members);
        members.copied().filter(|&index| is_due(graph.node(index))).collect()
    }

    fn divide(
        &self,
        memo: &Memo<'_>,
        graph: &Graph<'_>,
        start: usize,
        checked: &BTreeSet<usize>,
    ) -> Result<(Section, Counters), Error> {
        let (mut counters, counting) = (Counters::default(), counters::wanted());
        let note = &mut |node: Node<'_>, fate| {
            self.card.tuning.check_rules(self.card, node);
            self.card.tuning.notice(self.card, node, fate);
            if let Fate::Refused(_) = fate {
                self.card.note_refusal(node);
            }
            if counting {
                counters.count(node, fate);
            }
        };
        let checked = Vec::from_iter(checked.iter().map(|&index| graph.node(index)));
        let section =
            self.with_planner(memo.policy, &checked, |it| it.section(memo, graph, start, note))?;
        Ok((section, counters))
    }

    /// The first run of `graph`. Each section is queued as soon as it is planned: a server's prompts
    /// come in shapes that are nearly all new, and planning one takes about as long as running it.
    ///
    /// # Safety
    /// As for [`Engine::compute`].
    unsafe fn plan_and_queue(&mut self, graph: &Graph<'_>) -> Result<(Program, Others), Error> {
        self.stock.iter_mut().for_each(|stock| stock.end_measuring());
        self.card.trial.observe(graph, &self.policy);
        let policy = self.policy_for(graph);
        let (memo, mut checks) = (Memo::new(&policy), checked::Run::new(self.card));
        let (mut units, mut steps, mut checked) = (Vec::new(), Vec::new(), BTreeSet::new());
        let (mut start, mut counters, mut others) = (0, Counters::default(), Others::Valid);
        while start < graph.len() {
            let usual = self.divide(&memo, graph, start, &BTreeSet::new())?;
            let due = self.unproven(graph, &usual.0.units);
            let (section, counts) =
                if due.is_empty() { usual } else { self.divide(&memo, graph, start, &due)? };
            counters.add_nodes(&counts);
            checked.extend(due);
            if self.reserve_scratch(program::scratch_bytes(&section.units))? == Others::Invalid {
                others = Others::Invalid;
                // The earlier sections are done, but their next run needs the new address.
                let earlier = program::steps(&units, self.scratch_address(), &checked);
                steps.clear();
                program::append(&mut steps, earlier);
            }
            let own = match section.units[..] {
                [Unit::Stock(_)] if start == 0 => vec![Step::Stock(None)],
                _ => program::steps(&section.units, self.scratch_address(), &checked),
            };
            // SAFETY: the caller's promise.
            unsafe { self.queue(&own, graph, &mut checks) }?;
            program::append(&mut steps, own);
            units.extend(section.units);
            start = section.end;
        }
        self.card.warn_of_the_cpu();
        program::link(&mut steps, &self.policy.caps);

        let wants_replay = self.card.settings.replay && program::gains_from_replay(&units);
        let waits = |node: Node<'_>| self.stock.as_ref().is_some_and(|s| s.may_synchronise(node));
        let records = wants_replay && program::can_record(&steps, graph, waits);
        let mode = if records { Mode::Record } else { Mode::Direct };
        Ok((Program { steps, mode, pool_moves: 0, counters }, others))
    }

    fn scratch_address(&self) -> u64 {
        self.scratch.as_ref().map_or(0, |memory| memory.address() + COUNTER_BYTES)
    }

    /// Growth moves the scratch memory, and so invalidates the programs that hold its address.
    fn reserve_scratch(&mut self, bytes: u64) -> Result<Others, Error> {
        if bytes <= self.scratch_bytes {
            return Ok(Others::Valid);
        }
        self.stream.wait()?;
        self.spares.clear();
        (self.scratch, self.scratch_bytes) = (None, 0);
        let bytes = scratch_allocation(bytes);
        let memory = self.card.device.allocate(Memory::Device, bytes)?;
        let clear = Command::Fill { address: memory.address(), bytes: COUNTER_BYTES, value: 0 };
        // SAFETY: the memory has that many bytes, and is kept until the stream has been waited for.
        unsafe { self.stream.submit(&[clear]) }?;
        (self.scratch, self.scratch_bytes) = (Some(memory), bytes - COUNTER_BYTES);
        Ok(Others::Invalid)
    }

    /// Whether the work was replayed.
    ///
    /// # Safety
    /// `program` was made for `graph`, whose tensors are as [`Engine::compute`] asks.
    unsafe fn run(&mut self, program: &mut Program, graph: &Graph<'_>) -> Result<bool, Error> {
        let uses_stock = program.uses_stock();
        if let Mode::Replay(recording) = &program.mode {
            if !uses_stock || self.pool_moves == Some(program.pool_moves) {
                // SAFETY: the caller's promise, which covers a recording of the same steps.
                unsafe { self.stream.replay(&**recording) }?;
                return Ok(true);
            }
            program.mode = Mode::Record;
        }
        // SAFETY: the caller's promise.
        unsafe { self.queue_again(program, graph) }?;
        if let Mode::Record = program.mode {
            if uses_stock {
                program.pool_moves = *self.pool_moves.get_or_insert(0);
            }
            // SAFETY: the caller's promise.
            program.mode = match unsafe { self.record(program, graph) } {
                Ok(recording) => Mode::Replay(recording),
                Err(error) => {
                    tracing::warn!("{}: running a graph without replay: {error}", self.card);
                    Mode::Direct
                }
            };
        }
        Ok(false)
    }

    /// Notes whether stock's pool changed during `work`. Unless that pool is built on virtual memory
    /// it frees blocks as it grows, and recordings keep their addresses. Only the card's free memory
    /// shows this.
    fn watching_pool<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Some(moves) = self.pool_moves else { return work(self) };
        let before = self.card.device.memory_usage()?.free;
        let result = work(self);
        let has_moved = self.card.device.memory_usage().map_or(true, |after| after.free != before);
        self.pool_moves = Some(moves + u64::from(has_moved));
        result
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn queue_again(&mut self, program: &Program, graph: &Graph<'_>) -> Result<(), Error> {
        let checks = &mut checked::Run::new(self.card);
        // SAFETY: the caller's promise.
        let mut work = |runner: &mut Self| unsafe { runner.queue(&program.steps, graph, checks) };
        if program.uses_stock() { self.watching_pool(work) } else { work(self) }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn record(
        &mut self,
        program: &Program,
        graph: &Graph<'_>,
    ) -> Result<Box<dyn Recording>, Error> {
        self.stream.begin_recording()?;
        // SAFETY: the caller's promise.
        let queued = error::contain(|| unsafe { self.queue_again(program, graph) }).flatten();
        let recording = match self.spares.take_for(program) {
            Some(spare) => self.stream.end_recording_over(spare),
            None => self.stream.end_recording(),
        };
        queued.and(recording.map_err(Error::from))
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn queue(
        &mut self,
        steps: &[Step],
        graph: &Graph<'_>,
        checks: &mut checked::Run,
    ) -> Result<(), Error> {
        for step in steps {
            match step {
                // SAFETY: the commands were lowered for the graph's tensors and our scratch memory.
                Step::Ours(commands) => unsafe { self.stream.submit(commands) }?,
                Step::Stock(range) => {
                    let stock = self.stock.as_mut().ok_or(Error::NoStockBackend)?;
                    self.stream.signal(&*self.fork)?;
                    // SAFETY: stock accepted these nodes, and the events are the card's.
                    let queued =
                        unsafe { stock.compute(graph, range.clone(), &*self.fork, &*self.join) };
                    // Even after a failure: a recording cannot end while stock's stream is astray.
                    self.stream.follow(&*self.join)?;
                    queued?;
                }
                &Step::Cpu(index) => {
                    self.stream.wait()?;
                    // SAFETY: the caller vouches for the tensors, and our stream is behind stock's.
                    unsafe { cpu::compute(self.card, graph.node(index)) }?;
                }
                // SAFETY: as for the other two.
                Step::Checked(index, commands) => unsafe {
                    checks.compute(&mut *self.stream, graph.node(*index), commands)?;
                },
            }
        }
        Ok(())
    }
}
