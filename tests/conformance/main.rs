//! Conformance of the shipped plugin, through real ggml hosts and with delegation off.
//!
//! By default the plugin runs on the simulator, and the cases named `large` are reported as ignored.
//! With `GGML_RS_TEST_GPU=cuda` it runs on the real driver, large cases included. The binary needs no
//! cargo, only the `GGML_RS_TEST_*` variables that the chosen tests use.

mod architectures;
mod attention;
mod bench;
mod bench_model;
mod buffers;
mod caches;
mod callbacks;
mod cases;
mod check;
mod delegation;
mod expert_edges;
mod explain;
mod faults;
mod fusion_edges;
mod habits;
mod harness;
mod hip;
mod installing;
mod lifetime;
mod limits;
mod loading;
mod logits;
mod manual;
mod matmul_edges;
mod matmuls;
mod model;
mod ollama;
mod random_graphs;
mod refusals;
mod replay;
mod run;
mod serving;
mod sharing;
mod stock_settings;
mod surface;
mod sycl;
mod tool;
mod top_k_edges;
mod tune;
mod tune_model;
mod untested_hosts;
mod upstream;
mod upstream_whole;
mod wheel;
mod whisper;

use std::process::ExitCode;

use ggml_rs_client::Format::{self, *};

/// The weight formats that the plugin multiplies.
const FORMATS: &[Format] = &[
    F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ1_S, IQ1_M,
    IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, IQ4_NL, IQ4_XS, MXFP4, NVFP4, Q1_0, Q2_0, F8_E4M3,
];

/// Those that the older hosts know too.
fn formats_of_every_host() -> impl Iterator<Item = Format> {
    FORMATS.iter().copied().filter(|format| ![Q1_0, Q2_0, F8_E4M3].contains(format))
}

fn main() -> ExitCode {
    let mut suite = harness::Suite::default();
    // The slowest come first, so that no core idles at the end.
    suite.group("sycl", sycl::register);
    suite.group("model", model::register);
    suite.group("whisper", whisper::register);
    suite.group("ollama", ollama::register);
    suite.group("wheel", wheel::register);
    suite.group("architectures", architectures::register);
    suite.group("callbacks", callbacks::register);
    suite.group("random_graphs", random_graphs::register);
    suite.group("logits", logits::register);
    suite.group("upstream", upstream::register);
    suite.group("upstream_whole", upstream_whole::register);
    suite.group("cases", cases::register);
    suite.group("attention", attention::register);
    suite.group("caches", caches::register);
    suite.group("matmuls", matmuls::register);
    suite.group("matmul_edges", matmul_edges::register);
    suite.group("expert_edges", expert_edges::register);
    suite.group("fusion_edges", fusion_edges::register);
    suite.group("top_k_edges", top_k_edges::register);
    suite.group("replay", replay::register);
    suite.group("buffers", buffers::register);
    suite.group("refusals", refusals::register);
    suite.group("loading", loading::register);
    suite.group("untested_hosts", untested_hosts::register);
    suite.group("installing", installing::register);
    suite.group("hip", hip::register);
    suite.group("serving", serving::register);
    suite.group("delegation", delegation::register);
    suite.group("stock_settings", stock_settings::register);
    suite.group("run", run::register);
    suite.group("lifetime", lifetime::register);
    suite.group("faults", faults::register);
    suite.group("limits", limits::register);
    suite.group("check", check::register);
    suite.group("tool", tool::register);
    suite.group("bench", bench::register);
    suite.group("bench_model", bench_model::register);
    suite.group("manual", manual::register);
    suite.group("habits", habits::register);
    suite.group("sharing", sharing::register);
    suite.group("tune", tune::register);
    suite.group("tune_model", tune_model::register);
    suite.group("surface", surface::register);
    suite.group("explain", explain::register);
    suite.run()
}
