use std::sync::Arc;

use ggml_rs_core::Format;
use ggml_rs_ffi::{Graph, raw};

use super::builder::{Builder, HOST, Tensor};
use super::mock::{Journal, MockDevice, VENDOR};
use crate::card::Card;
use crate::error::Error;
use crate::graph::Engine;
use crate::graph::cache::{CAPACITY, Cache, Others, SHAPES};
use crate::settings::Settings;

struct Rig {
    card: &'static Card,
    engine: Engine,
    journal: Journal,
}

impl Rig {
    fn new(replay: bool) -> Self {
        let journal = Journal::default();
        let device = Arc::new(MockDevice::new(journal.clone()));
        let settings = Settings { delegate: true, replay, ..Settings::default() };
        let card = Box::leak(Box::new(Card::new(&HOST, VENDOR, 0, device, &settings)));
        Self { card, engine: Engine::new(card, Some(Box::new(journal.clone()))).unwrap(), journal }
    }

    fn try_run(&mut self, graph: Graph<'_>) -> Result<(), Error> {
        // SAFETY: the mock touches no memory.
        unsafe { self.engine.compute(&graph) }
    }

    /// What one compute asks of the device.
    fn run(&mut self, graph: Graph<'_>) -> Vec<String> {
        self.try_run(graph).unwrap();
        self.journal.take()
    }

    /// Computes `graph` until it is replayed.
    fn settle(&mut self, graph: Graph<'_>) {
        self.run(graph);
        self.run(graph);
        assert_eq!(self.run(graph), ["replay"]);
    }
}

/// A node for stock, one of ours that needs no scratch memory, and another for stock.
fn mixed(b: &Builder, input: Tensor) -> Tensor {
    b.foreign(b.top_k(b.foreign(input), 1))
}

const MIXED: [&str; 7] = [
    "signal 1",
    "stock 0..1 from 1 to 2",
    "follow 2",
    "submit",
    "signal 1",
    "stock 2..3 from 1 to 2",
    "follow 2",
];

fn recorded() -> Vec<&'static str> {
    [&MIXED[..], &["begin"], &MIXED, &["end"]].concat()
}

fn small(b: &Builder) -> Tensor {
    b.tensor(Format::F32, [64, 1, 1])
}

/// A graph whose scratch memory grows with `rows`.
fn hungry(b: &Builder, rows: i64) -> Graph<'static> {
    b.graph(&[b.top_k(b.tensor(Format::F32, [1 << 20, rows, 1]), 40)])
}

#[test]
fn a_graph_is_recorded_behind_its_second_run_and_then_replayed() {
    for uid in [0, 7] {
        let (b, mut rig) = (Builder::new(), Rig::new(true));
        let graph = b.graph_with_uid(&[mixed(&b, small(&b))], uid);
        assert_eq!(rig.run(graph), MIXED);
        assert_eq!(rig.run(graph), recorded());
        assert_eq!(rig.run(graph), ["replay"]);
    }
}

#[test]
fn a_new_graph_is_queued_a_section_at_a_time_and_from_then_on_whole() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let attended = b.attention(b.tensor(Format::F32, [128, 1, 4]));
    let graph = b.graph(&[b.cont(b.masked_soft_max(b.soft_max(attended)))]);
    rig.run(hungry(&b, 1));
    assert_eq!(rig.run(graph), ["submit"; 3]);
    assert_eq!(rig.run(graph), ["submit", "begin", "submit", "end"]);
    assert_eq!(rig.run(graph), ["replay"]);
}

#[test]
fn a_last_section_with_nothing_of_ours_is_only_a_slice_for_stock() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let graph = b.graph(&[b.foreign(b.masked_soft_max(small(&b)))]);
    assert_eq!(rig.run(graph), ["submit", "signal 1", "stock 1..2 from 1 to 2", "follow 2"]);
}

#[test]
fn earlier_sections_follow_scratch_that_a_later_one_moves() {
    let (b, mut rig) = (Builder::new(), Rig::new(false));
    let [modest, greedy] =
        [1, 16].map(|rows| b.top_k(b.tensor(Format::F32, [1 << 20, rows, 1]), 40));
    let outputs = [modest, b.masked_soft_max(small(&b)), greedy];
    let graph = b.graph(&outputs);
    assert_eq!(rig.run(graph), [["wait", "allocate", "submit", "submit"]; 2].concat());
    let mut commands = |graph| {
        rig.journal.take_commands();
        rig.run(graph);
        rig.journal.take_commands()
    };
    let whole = commands(graph);
    assert_eq!(whole, [&outputs[..2], &outputs[2..]].map(|it| commands(b.graph(it))).concat());
}

#[test]
fn a_graph_whose_later_section_fails_is_planned_again() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let graph = b.graph(&[b.cont(b.masked_soft_max(small(&b)))]);
    rig.journal.fail_after("submit", 1);
    rig.try_run(graph).unwrap_err();
    assert_eq!([rig.journal.take(), rig.run(graph)], [["submit"; 2]; 2]);
    assert_eq!(rig.run(graph), ["submit", "begin", "submit", "end"]);
}

#[test]
fn with_replay_off_nothing_is_recorded() {
    let (b, mut rig) = (Builder::new(), Rig::new(false));
    let graph = b.graph(&[mixed(&b, small(&b))]);
    (0..3).for_each(|_| assert_eq!(rig.run(graph), MIXED));
}

#[test]
fn the_same_work_under_a_new_uid_keeps_its_recording() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let output = mixed(&b, small(&b));
    rig.settle(b.graph_with_uid(&[output], 1));
    assert_eq!(rig.run(b.graph_with_uid(&[output], 2)), ["replay"]);
}

#[test]
fn any_change_to_a_node_or_an_operand_drops_the_recording() {
    let changes: [fn(&mut raw::Tensor); 5] = [
        |tensor| tensor.data = tensor.data.wrapping_byte_add(256),
        |tensor| tensor.ne[1] += 1,
        |tensor| tensor.nb[1] += 4,
        |tensor| tensor.r#type = Format::F16 as u32,
        |tensor| tensor.flags ^= raw::FLAG_PARAM,
    ];
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let input = small(&b);
    let output = mixed(&b, input);
    let graph = b.graph(&[output]);
    let parameter: fn(&mut raw::Tensor) = |tensor| tensor.op_params[15] += 1;
    let edits = changes.into_iter().flat_map(|change| [(input, change), (output, change)]);
    rig.settle(graph);
    for (tensor, change) in edits.chain([(output, parameter)]) {
        tensor.edit(change);
        assert_eq!(rig.run(graph), MIXED);
        rig.settle(graph);
    }
}

#[test]
fn uses_are_counted_as_the_host_counts_them() {
    let b = Builder::new();
    let shared = b.foreign(small(&b));
    let sum = b.add(shared, b.add(shared, shared));
    let graph = b.graph(&[sum]);
    assert_eq!([shared, sum, small(&b)].map(|tensor| graph.uses(tensor.node())), [3, 0, 0]);
}

#[test]
fn experts_are_recorded_only_where_stock_cannot_synchronise() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let mut records = |output| {
        let graph = b.graph(&[b.top_k(output, 1)]);
        rig.run(graph);
        rig.run(graph).iter().any(|entry| entry == "begin")
    };
    for (format, tokens, by_stock) in [
        (Format::Q4_K, 1, true),
        (Format::Q4_K, 63, true),
        (Format::Q4_K, 64, false),
        (Format::IQ1_M, 4, true),
        (Format::IQ1_M, 5, false),
        (Format::F16, 1, false),
    ] {
        let (input, routes) = b.routed_tokens(tokens);
        let recorded = [b.foreign_experts(format, input, routes), b.experts(format, input, routes)]
            .map(&mut records);
        assert_eq!(recorded, [by_stock, true], "{format}, {tokens} tokens");
    }
}

#[test]
fn a_failed_recording_is_ended_and_the_graph_runs_directly_from_then_on() {
    // The direct run comes first, and has calls of its own.
    for (failing, skipped, attempt) in
        [("begin", 0, 0), ("stock", 2, 3), ("submit", 1, 4), ("end", 0, 7)]
    {
        let (b, mut rig) = (Builder::new(), Rig::new(true));
        let graph = b.graph(&[mixed(&b, small(&b))]);
        rig.run(graph);
        rig.journal.fail_after(failing, skipped);
        let end: &[&str] = if failing == "begin" { &[] } else { &["end"] };
        assert_eq!(rig.run(graph), [&MIXED[..], &["begin"], &MIXED[..attempt], end].concat());
        assert_eq!(rig.run(graph), MIXED);
    }
}

#[test]
fn scratch_grows_outside_recordings_and_drops_those_that_hold_its_address() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let (modest, greedy) = (hungry(&b, 1), hungry(&b, 16));
    rig.settle(modest);
    assert_eq!(rig.run(greedy), ["wait", "allocate", "submit", "submit"]);
    assert_eq!(rig.run(modest), ["submit"]);
}

#[test]
fn a_failed_scratch_allocation_is_reported_and_can_be_survived() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let modest = hungry(&b, 1);
    rig.settle(modest);
    rig.journal.fail_next("allocate");
    assert_eq!(rig.try_run(hungry(&b, 16)).unwrap_err().status(), raw::STATUS_ALLOC_FAILED);
    rig.journal.take();
    assert_eq!(rig.run(modest), ["wait", "allocate", "submit", "submit"]);
}

#[test]
fn freeing_a_buffer_drops_recordings() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let graph = b.graph(&[mixed(&b, small(&b))]);
    rig.settle(graph);
    rig.card.note_freed_buffer();
    assert_eq!(rig.run(graph), MIXED);
}

#[test]
fn a_panic_in_a_call_that_cannot_report_fails_the_next_compute() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let graph = b.graph(&[mixed(&b, small(&b))]);
    rig.card.attempt_or_defer("a test", || panic!("on purpose"));
    assert_eq!(rig.try_run(graph).unwrap_err().status(), raw::STATUS_FAILED);
    assert_eq!(rig.run(graph), MIXED);
}

#[test]
fn the_cache_forgets_the_graph_that_was_used_least_recently() {
    let b = Builder::new();
    let input = small(&b);
    let graphs: Vec<_> = (0..=CAPACITY).map(|_| b.graph(&[b.foreign(input)])).collect();
    let mut cache = Cache::new();
    let mut hits = |index: usize| {
        let mut hit = true;
        let make = || {
            hit = false;
            Ok::<_, ()>((index, Others::Valid))
        };
        assert_eq!(cache.get_or_make(&graphs[index], make).map(|it| *it.0), Ok(index));
        hit
    };
    assert!(!(0..CAPACITY).any(&mut hits));
    assert!(hits(0));
    assert!(!hits(CAPACITY));
    assert!((2..=CAPACITY).chain([0]).all(&mut hits));
    assert!(!hits(1));
}

#[test]
fn a_graph_with_nothing_of_ours_goes_to_stock_whole_and_is_never_recorded() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let graph = b.graph(&[b.foreign(b.foreign(b.view(small(&b))))]);
    (0..3).for_each(|_| {
        assert_eq!(rig.run(graph), ["signal 1", "stock whole from 1 to 2", "follow 2"])
    });
}

#[test]
fn a_change_of_stocks_pool_drops_the_recordings_that_hold_its_work() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let (shared, ours) = (b.graph(&[mixed(&b, small(&b))]), b.graph(&[b.top_k(small(&b), 1)]));
    [shared, ours].into_iter().for_each(|graph| rig.settle(graph));
    rig.run(b.graph(&[b.foreign(small(&b))]));
    assert_eq!(rig.run(shared), ["replay"]);

    rig.journal.grow_pool_after(0);
    rig.run(b.graph(&[b.foreign(small(&b))]));
    assert_eq!(rig.run(ours), ["replay"]);
    // It changes again as the graph is recorded, so that recording is never run.
    rig.journal.grow_pool_after(2);
    (0..2).for_each(|_| assert_eq!(rig.run(shared), recorded()));
    assert_eq!(rig.run(shared), ["replay"]);
}

#[test]
fn steps_that_alternate_between_shapes_are_all_replayed_even_after_a_long_prompt() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let output = b.cont(b.tensor(Format::F32, [64, 1000, 1]));
    let graph = b.graph(&[output]);
    // As in llama.cpp, every shape is built in the same memory.
    let mut step = |tokens: usize| {
        for tensor in [output, output.source(0)] {
            tensor.edit(|raw| raw.ne[1] = tokens as i64);
        }
        rig.run(graph)
    };
    let usual = 1..=SHAPES / 2;
    usual.clone().chain(usual.clone()).for_each(|tokens| drop(step(tokens)));
    assert!((100..200).all(|tokens| step(tokens) == ["submit"]));
    assert!(usual.into_iter().all(|tokens| step(tokens) == ["replay"]));
    // Newer shapes still find room.
    let newer = 200..200 + SHAPES / 2;
    newer.clone().chain(newer.clone()).for_each(|tokens| drop(step(tokens)));
    assert!(newer.into_iter().all(|tokens| step(tokens) == ["replay"]));
}

#[test]
fn a_new_shape_is_recorded_over_a_forgotten_one_unless_memory_was_freed() {
    let (b, mut rig) = (Builder::new(), Rig::new(true));
    let output = b.cont(b.tensor(Format::F32, [64, 1000, 1]));
    let (graph, card) = (b.graph(&[output]), rig.card);
    let mut step = |tokens: usize| {
        for tensor in [output, output.source(0)] {
            tensor.edit(|raw| raw.ne[1] = tokens as i64);
        }
        rig.run(graph).pop().unwrap()
    };
    assert!((1..=SHAPES).all(|it| [it; 2].map(&mut step) == ["submit", "end"]));
    assert_eq!([100; 3].map(&mut step), ["submit", "overwrite", "replay"]);
    step(101);
    card.note_freed_buffer();
    assert_eq!([101; 2].map(&mut step), ["submit", "end"]);
}
