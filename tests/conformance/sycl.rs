//! The SYCL plugin on the real runtime and its CPU device: every kind of kernel, and bad set-ups.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ggml_rs_core::{Architecture, Kernel};
use ggml_rs_ops::catalogue;

use crate::FORMATS;
use crate::harness::{Card, Llama, Suite, native, succeed};
use crate::hip::expect_no_device;
use crate::upstream::{judge, run_cases};

const OPS: &str = "TOP_K,SWIGLU,MUL_MAT,MUL_MAT_ID,MUL_MAT_FUSION";

/// Of upstream's cases, few that still reach every variant. Compiling a kernel for the CPU takes
/// far longer than any of these runs, so they keep to one quantized format and one other.
const CASES: [&str; 6] = [
    r"type=f32,ne=\[(\d{1,4}|33024|131083),\d{1,2},",
    r"type=\w+,ne_a=",
    r"type_a=(q4_K|f16),type_b=f32,m=(16|48|64|100),n=\d{1,3},k=\d+,bs=\[\d,",
    r"type_a=(q4_K|f16),type_b=f32,n_mats=\d,.*,m=(33|64|202),",
    r"type=(q4_K|f16),glu_op=\d+,m=\d{1,2},n=(31|32|64),",
    r"type_a=q4_K,type_b=f32,n_mats=4,n_used=2,b=\d,m=512,n=[145],",
];

pub fn register(suite: &mut Suite) {
    let simulated = |card| match card {
        Card::Simulated(architecture) => Some(architecture),
        Card::Real(_) => None,
    };
    let architectures: Vec<_> = Card::sycl().into_iter().filter_map(simulated).collect();
    for &architecture in &architectures {
        suite.test(&format!("every_variant::{architecture}"), move || every_variant(architecture));
    }
    let Some(card) = architectures.first().copied().map(Card::Simulated) else { return };
    for (name, test) in [
        ("small_ops_agree_across_warps", small_ops as fn(Card) -> Result<()>),
        ("the_device_says_that_it_is_the_cpu", names_the_cpu),
        ("the_cpu_is_not_offered_unasked", cpu_unasked),
        ("a_missing_runtime_is_named", missing_runtime),
        ("a_runtime_of_another_year_is_named", other_runtime),
        ("an_older_runtime_is_named", older_runtime),
        ("a_bad_setting_is_named", bad_setting),
        ("nodes_that_fall_to_the_cpu_get_one_warning", warns_of_the_cpu),
    ] {
        suite.test(name, move || test(card));
    }
}

/// A kernel's symbol without its format.
fn variant(symbol: &str) -> String {
    let without = |format: &ggml_rs_client::Format| {
        let (start, end) = symbol.split_once(&format!("_{}_", format.decoder()))?;
        Some(format!("{start}_{end}"))
    };
    FORMATS.iter().find_map(without).unwrap_or_else(|| symbol.into())
}

/// XMX and its conversion are never defaults, and no case has a norm before a matmul. The kernel
/// tests reach those.
fn is_expected(kernel: &Kernel) -> bool {
    let families = ["top_k", "glu", "mat", "quantize", "sort_routes", "sum_splits"];
    families.iter().any(|name| kernel.function.starts_with(name))
        && !["matmul_matrix", "matvec_stationary", "quantize_normed"].contains(&kernel.function)
}

fn every_variant(architecture: Architecture) -> Result<()> {
    let card = Card::Simulated(architecture);
    let mut command = Llama::Pinned.command("test-backend-ops", card)?;
    command.env("GGML_RS_LOG", "info,ggml_rs_kernels_sycl=debug");
    let cases = format!("^({})", CASES.join("|"));
    let printed = succeed(command.args(["test", "-b", &card.device(), "-o", OPS, "-p", &cases]))?;
    let outcome = judge(&printed)?;
    ensure!(outcome.refused.is_empty(), "refused: {:#?}", outcome.refused);
    ensure!(outcome.counters.of("fused", "SWIGLU") > 0, "{:?}", outcome.counters);

    let ended = |symbol: &str| variant(&format!("{symbol}_"));
    let lines = printed.plugin_lines();
    let reached: BTreeSet<_> =
        lines.iter().filter_map(|line| line.strip_prefix("compiling ")).map(ended).collect();
    let expected = catalogue(architecture).into_iter().filter(is_expected);
    let expected: BTreeSet<_> = expected.map(|kernel| ended(&kernel.symbol())).collect();
    let missed: Vec<_> = expected.difference(&reached).collect();
    ensure!(missed.is_empty(), "{} cases passed, but none reached {missed:?}", outcome.passed);
    println!("{architecture}: {} cases reached {} variants", outcome.passed, expected.len());
    Ok(())
}

/// With warps of 16, these rows all need barriers, which the CPU device compiles in its own way.
fn small_ops(card: Card) -> Result<()> {
    let ops = "RMS_NORM_MUL_ROPE,NORM,SOFT_MAX,ARGSORT,TOPK_MOE";
    let cases = r"^(type=f32,)?ne=\[(256,[47],[13],1|260,5,4,3|1024,16,1,1|1025,2,1,3)\](?!.*v=1)";
    let outcome = run_cases(card, ops, cases)?;
    let is_run = |op: &&str| outcome.counters.of("ours", op) > 0;
    let all_ran = ["ROPE", "NORM", "SOFT_MAX", "ARGSORT", "DIV"].iter().all(is_run);
    ensure!(all_ran && outcome.refused.is_empty(), "{:?}", outcome.counters);
    Ok(())
}

fn list_devices(card: Card) -> Result<Command> {
    let mut command = Llama::Pinned.command("llama-completion", card)?;
    command.arg("--list-devices").env_remove("GGML_RS_LOG");
    Ok(command)
}

fn names_the_cpu(card: Card) -> Result<()> {
    let printed = succeed(&mut list_devices(card)?)?;
    let line = printed.stdout.lines().find(|line| line.contains("RS-SYCL0: "));
    ensure!(line.with_context(|| printed.to_string())?.contains("(the CPU)"), "{printed}");
    Ok(())
}

fn cpu_unasked(card: Card) -> Result<()> {
    let mut command = list_devices(card)?;
    // The selector hides any GPU that this machine has.
    command.env_remove("GGML_RS_SYCL_DEVICE").env("ONEAPI_DEVICE_SELECTOR", "opencl:cpu");
    expect_no_device(&mut command, &["no Intel GPU", "libze-intel-gpu1", "GGML_RS_SYCL_DEVICE=cpu"])
}

/// Names as the runtime's folder one that `fill` has filled.
fn expect_unusable(card: Card, fill: fn(&Path) -> Result<()>, cause: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    fill(folder.path())?;
    let mut command = list_devices(card)?;
    command.env("GGML_RS_SYCL_RUNTIME", folder.path());
    expect_no_device(&mut command, &[cause, "install Intel's SYCL runtime 2025.3"])
}

fn empty_library(folder: &Path, name: &str) -> Result<()> {
    native::library(folder, name, "", &[format!("-Wl,-soname,{name}").into()]).map(drop)
}

fn missing_runtime(card: Card) -> Result<()> {
    expect_unusable(card, |_| Ok(()), "libsycl.so.8: cannot open shared object file")?;
    let damaged = |folder: &Path| Ok(fs::write(folder.join("libsycl.so.8"), "cut short")?);
    expect_unusable(card, damaged, "libsycl.so.8: file too short")
}

fn other_runtime(card: Card) -> Result<()> {
    let fill = |folder: &Path| empty_library(folder, "libsycl.so.9");
    expect_unusable(card, fill, "is libsycl.so.9, not libsycl.so.8")
}

/// One with the right name that lacks functions.
fn older_runtime(card: Card) -> Result<()> {
    expect_unusable(card, |folder| empty_library(folder, "libsycl.so.8"), "older than the plugin's")
}

fn bad_setting(card: Card) -> Result<()> {
    let mut command = list_devices(card)?;
    expect_no_device(command.env("GGML_RS_SYCL_DEVICE", "npu"), &["\"npu\"", "gpu or cpu"])
}

fn warns_of_the_cpu(card: Card) -> Result<()> {
    for (op, warnings) in [("SILU_BACK", 1), ("SWIGLU", 0)] {
        let mut command = Llama::Pinned.command("test-backend-ops", card)?;
        command.env_remove("GGML_RS_DELEGATE").env_remove("GGML_RS_LOG");
        let printed = succeed(command.args(["support", "-b", &card.device(), "-o", op]))?;
        let warns = |line: &&str| line.ends_with(&format!("several times slower: {op}"));
        ensure!(printed.plugin_lines().into_iter().filter(warns).count() == warnings, "{printed}");
    }
    Ok(())
}
