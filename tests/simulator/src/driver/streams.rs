//! Streams, events and captured graphs.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUdevice, CUevent, CUgraph, CUgraphExec, CUstream, CUstreamCaptureMode};

use super::context::{check_owner, current};
use super::kernels::Launch;
use super::memory::{Fill, Transfer};
use super::{Driver, Handles, Out, Outcome, fail, put};

#[derive(Clone)]
pub(crate) enum Work {
    Launch(Launch),
    Copy(Transfer),
    Fill(Fill),
    /// A host function and the address of its argument.
    Call(extern "C" fn(usize), usize),
}

/// A place in a capture, where a stream or an event stands.
#[derive(Clone)]
struct Position {
    /// The handle of the stream on which the capture began.
    origin: usize,
    /// Which capture of that stream.
    serial: u64,
    /// For each stream, how much of the capture's work precedes this place.
    follows: BTreeMap<usize, usize>,
    /// The work on which the next will depend directly, by index.
    latest: BTreeSet<usize>,
}

struct Capture {
    serial: u64,
    /// In the order submitted, which respects every dependency, with the stream of each.
    work: Vec<(usize, Work)>,
    edges: Edges,
    invalidated: bool,
}

/// The indices of work, and of work that waits for it.
type Edges = BTreeSet<(usize, usize)>;

struct Stream(Option<Position>, CUdevice);
struct Event(Option<Position>, CUdevice);
#[derive(Clone)]
struct Graph(Vec<Work>, Edges);

impl Graph {
    /// The work in the order furthest from that of its capture which the edges allow.
    fn ordered(&self) -> Vec<Work> {
        let mut waits = vec![0; self.0.len()];
        self.1.iter().for_each(|&(_, to)| waits[to] += 1);
        let mut ready: BTreeSet<_> = (0..waits.len()).filter(|&node| waits[node] == 0).collect();
        let mut work = Vec::new();
        while let Some(node) = ready.pop_last() {
            work.push(self.0[node].clone());
            for &(_, to) in self.1.range((node, 0)..(node + 1, 0)) {
                waits[to] -= 1;
                ready.extend((waits[to] == 0).then_some(to));
            }
        }
        work
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    streams: Handles<Stream>,
    events: Handles<Event>,
    graphs: Handles<Graph>,
    executables: Handles<Graph>,
    /// The open captures, by origin.
    captures: BTreeMap<usize, Capture>,
    capture_count: u64,
    jammed: BTreeSet<usize>,
}

impl Queues {
    fn capture_at(&mut self, position: &Position) -> Option<&mut Capture> {
        self.captures.get_mut(&position.origin).filter(|c| c.serial == position.serial)
    }

    /// Where `stream` stands in an open capture.
    fn position(&mut self, stream: CUstream) -> Outcome<Option<Position>> {
        if self.jammed.contains(&stream.addr()) {
            return fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the stream's last capture failed");
        }
        let Stream(position, card) = self.streams.get(stream)?;
        check_owner("stream", *card)?;
        Ok(position.clone().filter(|position| self.capture_at(position).is_some()))
    }

    /// Fails, and spoils the capture, if a host would wait for work that is only being recorded.
    fn forbid_capture(&mut self, position: Option<Position>) -> Outcome {
        let Some(position) = position else { return Ok(()) };
        if let Some(capture) = self.capture_at(&position) {
            capture.invalidated = true;
        }
        fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted on captured work")
    }

    fn follow(&mut self, stream: CUstream, event: CUevent) -> Outcome {
        let own = self.position(stream)?;
        let Some(mut joined) = self.events.get(event)?.0.clone() else {
            // Only the captured work's own events may order it.
            return match own {
                None => Ok(()),
                Some(_) => self.forbid_capture(own),
            };
        };
        if self.capture_at(&joined).is_none() {
            return fail(CUDA_ERROR_INVALID_VALUE, "the event belongs to a capture that has ended");
        }
        if let Some(own) = own {
            if own.serial != joined.serial {
                return fail(CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event is of another capture");
            }
            joined.latest.extend(own.latest);
            for (stream, count) in own.follows {
                let known = joined.follows.entry(stream).or_default();
                *known = count.max(*known);
            }
        }
        self.streams.get(stream)?.0 = Some(joined);
        Ok(())
    }

    pub(crate) fn signal(&mut self, event: CUevent, stream: CUstream) -> Outcome {
        check_owner("event", self.events.get(event)?.1)?;
        self.events.get(event)?.0 = self.position(stream)?;
        Ok(())
    }

    /// Whether `stream` is capturing, with no work before it.
    pub(crate) fn is_at_start_of_capture(&mut self, stream: CUstream) -> Outcome<bool> {
        Ok(self.position(stream)?.is_some_and(|position| position.follows.is_empty()))
    }

    /// Makes `stream` refuse all work until it begins a capture.
    pub(crate) fn jam(&mut self, stream: CUstream) {
        self.jammed.insert(stream.addr());
    }

    pub(crate) fn end_capture(&mut self, stream: CUstream) -> Outcome<CUgraph> {
        let (Some(end), Some(capture)) =
            (self.position(stream)?, self.captures.remove(&stream.addr()))
        else {
            return fail(CUDA_ERROR_ILLEGAL_STATE, "no capture began on this stream");
        };
        if capture.invalidated {
            return fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call spoiled it");
        }
        let is_joined = |(index, (stream, _)): (usize, &(usize, Work))| {
            end.follows.get(stream).is_some_and(|&count| index < count)
        };
        if !capture.work.iter().enumerate().all(is_joined) {
            return fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "another stream's work is not joined");
        }
        let work = capture.work.into_iter().map(|(_, work)| work).collect();
        Ok(self.graphs.insert(Graph(work, capture.edges)))
    }
}

impl Driver {
    /// Records `work` if the stream is capturing, and otherwise runs it.
    pub(crate) fn submit(&mut self, stream: CUstream, work: Work) -> Outcome {
        let Some(mut position) = self.queues.position(stream)? else { return self.run(&work) };
        let capture = self.queues.capture_at(&position).expect("the capture is open");
        let index = capture.work.len();
        let latest = mem::replace(&mut position.latest, [index].into());
        capture.edges.extend(latest.into_iter().map(|from| (from, index)));
        capture.work.push((stream.addr(), work));
        position.follows.insert(stream.addr(), capture.work.len());
        self.queues.streams.get(stream)?.0 = Some(position);
        Ok(())
    }

    fn run(&mut self, work: &Work) -> Outcome {
        self.memory.set_open(true);
        if !matches!(work, Work::Launch(_)) {
            self.memory.running = None;
        }
        match work {
            Work::Launch(launch) => launch.run(&mut self.card, &mut self.memory),
            Work::Copy(copy)
                if self.card.loses_peer_copies && copy.is_between_cards(&self.memory) =>
            {
                Ok(())
            }
            Work::Copy(transfer) => transfer.run(&self.memory),
            Work::Fill(fill) => fill.run(&self.memory),
            &Work::Call(function, argument) => {
                function(argument);
                Ok(())
            }
        }
    }
}

exports! {
    fn cuStreamCreate | hipStreamCreateWithFlags(driver, stream: Out<CUstream>, _flags: u32) {
        put(stream, driver.queues.streams.insert(Stream(None, current()?)))
    }

    fn cuStreamDestroy_v2 | hipStreamDestroy(driver, stream: CUstream) {
        driver.queues.captures.remove(&stream.addr());
        driver.queues.streams.remove(stream).map(drop)
    }

    fn cuStreamSynchronize | hipStreamSynchronize(driver, stream: CUstream) {
        let position = driver.queues.position(stream)?;
        driver.memory.set_open(false);
        driver.queues.forbid_capture(position)
    }

    fn cuStreamWaitEvent | hipStreamWaitEvent(driver, stream: CUstream, event: CUevent, _flags: u32) {
        driver.queues.follow(stream, event)
    }

    fn cuEventCreate | hipEventCreateWithFlags(driver, event: Out<CUevent>, _flags: u32) {
        put(event, driver.queues.events.insert(Event(None, current()?)))
    }

    fn cuEventDestroy_v2 | hipEventDestroy(driver, event: CUevent) {
        driver.queues.events.remove(event).map(drop)
    }

    fn cuEventSynchronize | hipEventSynchronize(driver, event: CUevent) {
        let position = driver.queues.events.get(event)?.0.clone();
        driver.memory.set_open(false);
        driver.queues.forbid_capture(position)
    }

    fn cuStreamBeginCapture_v2 | hipStreamBeginCapture(driver, stream: CUstream, mode: u32) {
        // The other modes forbid calls in all threads of the process.
        if mode != CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32 {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "only relaxed captures are simulated");
        }
        let queues = &mut driver.queues;
        queues.jammed.remove(&stream.addr());
        if queues.position(stream)?.is_some() {
            return fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
        }
        queues.capture_count += 1;
        let (origin, serial) = (stream.addr(), queues.capture_count);
        let capture = Capture { serial, work: Vec::new(), edges: Edges::new(), invalidated: false };
        queues.captures.insert(origin, capture);
        let (follows, latest) = Default::default();
        queues.streams.get(stream)?.0 = Some(Position { origin, serial, follows, latest });
        Ok(())
    }

    fn hipGraphGetEdges(driver, graph: CUgraph, from: *mut usize, to: *mut usize, count: *mut usize) {
        let edges = &driver.queues.graphs.get(graph)?.1;
        // SAFETY: the caller gives null lists, or their length.
        unsafe {
            let room = if from.is_null() { 0 } else { *count };
            for (index, edge) in edges.iter().take(room).enumerate() {
                (*from.add(index), *to.add(index)) = *edge;
            }
            *count = edges.len();
        }
        Ok(())
    }

    fn hipGraphRemoveDependencies(driver, graph: CUgraph, from: *const usize, to: *const usize, count: usize) {
        let edges = &mut driver.queues.graphs.get(graph)?.1;
        // SAFETY: the caller gives the lists' length.
        if (0..count).all(|index| edges.remove(&unsafe { (*from.add(index), *to.add(index)) })) {
            return Ok(());
        }
        fail(CUDA_ERROR_INVALID_VALUE, "the graph has no such edge")
    }

    fn cuGraphDestroy | hipGraphDestroy(driver, graph: CUgraph) {
        driver.queues.graphs.remove(graph).map(drop)
    }

    fn cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags(
        driver,
        out: Out<CUgraphExec>,
        graph: CUgraph,
        _flags: u64,
    ) {
        let graph = driver.queues.graphs.get(graph)?.clone();
        put(out, driver.queues.executables.insert(graph))
    }

    fn cuGraphExecUpdate_v2(driver, executable: CUgraphExec, graph: CUgraph, _result: usize) {
        let new = driver.queues.graphs.get(graph)?.clone();
        let old = driver.queues.executables.get(executable)?;
        let kinds = |graph: &Graph| Vec::from_iter(graph.0.iter().map(mem::discriminant));
        if old.1 != new.1 || kinds(old) != kinds(&new) {
            return fail(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "other nodes or edges");
        }
        *old = new;
        Ok(())
    }

    fn cuGraphExecDestroy | hipGraphExecDestroy(driver, executable: CUgraphExec) {
        driver.queues.executables.remove(executable).map(drop)
    }

    fn cuGraphLaunch | hipGraphLaunch(driver, executable: CUgraphExec, stream: CUstream) {
        let position = driver.queues.position(stream)?;
        driver.queues.forbid_capture(position)?;
        let work = driver.queues.executables.get(executable)?.ordered();
        work.iter().try_for_each(|work| driver.run(work))
    }
}
