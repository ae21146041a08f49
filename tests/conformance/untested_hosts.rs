//! A llama.cpp that is newer than the plugin: each op is checked against its CPU backend.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::harness::release::{at_home, crosschecks, expect_agreement};
use crate::harness::{Card, Counters, Llama, Printed, Suite, native, succeed, tiny};
use crate::tool::expect;
use crate::{model, upstream};

const LATER_COMMIT: &str = "const char* ggml_commit(void) { return \"0123abc\"; }";
/// A CPU backend for which SWIGLU has come to mean REGLU.
const NEW_MEANING: &str = r#"
    #include <dlfcn.h>
    #include "ggml.h"
    void ggml_compute_forward_glu(const void* params, struct ggml_tensor* node) {
        void* cpu = dlopen(CPU_BACKEND, RTLD_NOW);
        void (*real)(const void*, struct ggml_tensor*) = dlsym(cpu, "ggml_compute_forward_glu");
        struct ggml_tensor changed = *node;
        changed.op_params[0] = GGML_GLU_OP_REGLU;
        real(params, &changed);
    }"#;
const WARNING: &str = "warning: SWIGLU gave another result than this ggml's CPU backend";

pub fn register(suite: &mut Suite) {
    suite.test("ops_that_agree_are_checked_in_one_run", agreement);
    suite.test("an_op_with_a_new_meaning_goes_to_the_cpu", refusal);
    suite.on_cuda_simulator("an_op_with_a_new_meaning_goes_to_stock", delegation);
    suite.test("a_tested_host_is_not_checked", tested);
    suite.test("no_op_of_upstreams_cases_raises_a_false_alarm", false_alarms);
    for &llama in Llama::all_libraries() {
        if matches!(llama, Llama::Other(folder) if folder.join("llama-completion").exists()) {
            suite.test(&format!("smollm2_counts::{llama}"), move || real_model(llama));
        }
    }
}

/// The pinned host with some functions replaced, and a home folder for the outcomes.
struct Altered(TempDir);

impl Altered {
    fn new(sources: &[&str]) -> Result<Self> {
        let (home, cpu) = (tempfile::tempdir()?, Llama::Pinned.folder()?.join("libggml-cpu.so"));
        let source = format!("#define CPU_BACKEND {cpu:?}\n{}", sources.join("\n"));
        native::library(home.path(), "libaltered.so", &source, &[])?;
        Ok(Self(home))
    }

    fn home(&self) -> &Path {
        self.0.path()
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = at_home(self.home(), &Llama::Pinned.folder()?.join(program))?;
        let preloads = [self.home().join("libaltered.so"), env!("DRAIN_LOG").into()];
        command.env("LD_PRELOAD", env::join_paths(preloads)?);
        command.env("GGML_BACKEND_PATH", Card::main().plugin()?);
        Ok(command)
    }

    fn generate(&self, edit: impl FnOnce(&mut Command) -> &mut Command) -> Result<Printed> {
        succeed(tiny::complete(edit(&mut self.command("llama-completion")?))?)
    }

    fn cpus_text(&self) -> Result<String> {
        Ok(self.generate(|command| command.env_remove("GGML_BACKEND_PATH"))?.stdout)
    }
}

fn agreement() -> Result<()> {
    let host = Altered::new(&[LATER_COMMIT])?;
    let first = host.generate(|command| command)?;
    tiny::expect_text(&first)?;
    ensure!(!first.complains(), "{first}");
    expect_agreement(host.home(), &["MUL_MAT", "RMS_NORM", "ROPE", "SET_ROWS", "FLASH_ATTN_EXT"])?;

    let checks = crosschecks(host.home())?;
    let second = host.generate(|command| command)?;
    tiny::expect_text(&second)?;
    ensure!(crosschecks(host.home())? == checks, "ops were checked again");
    let counters = Counters::read(&second)?;
    ensure!(counters.of("fused", "SWIGLU") == counters.of("ours", "SWIGLU"), "{second}");
    ensure!(counters.total("replayed") > 0, "{second}");
    Ok(())
}

fn refusal() -> Result<()> {
    let host = Altered::new(&[LATER_COMMIT, NEW_MEANING])?;
    let expected = host.cpus_text()?;
    ensure!(expected != Altered::new(&[])?.cpus_text()?, "the new meaning changes nothing");
    // With no warm-up, the graph in which the difference is found must come out right too.
    let first = host.generate(|command| command.arg("--no-warmup"))?;
    let second = host.generate(|command| command)?;
    for printed in [&first, &second] {
        ensure!(printed.stdout == expected, "not `{expected}`: {printed}");
        ensure!(printed.stderr.matches(WARNING).count() == 1, "{printed}");
    }
    let counters = Counters::read(&second)?;
    ensure!(counters.of("ours", "SWIGLU") == 0 && counters.of("ours", "MUL_MAT") > 0, "{second}");
    let mut differing = crosschecks(host.home())?;
    differing.retain(|(outcome, _)| outcome == "differs");
    ensure!(differing == [("differs".into(), "SWIGLU".into())], "{differing:?}");
    Ok(())
}

fn delegation() -> Result<()> {
    let (host, stock) = (Altered::new(&[LATER_COMMIT, NEW_MEANING])?, native::stock_backend()?);
    let printed = host.generate(|it| it.current_dir(&stock).env_remove("GGML_RS_DELEGATE"))?;
    ensure!(printed.stdout == host.cpus_text()?, "{printed}");
    expect(&printed, &[WARNING, "(another result than the host's CPU backend)", "delegates to"])
}

fn tested() -> Result<()> {
    let host = Altered::new(&[])?;
    tiny::expect_text(&host.generate(|command| command)?)?;
    ensure!(!fs::exists(host.home().join(".cache/ggml-rs"))?);
    Ok(())
}

/// Results that are not plain floats: indices with ties, quantized rows, and views.
fn false_alarms() -> Result<()> {
    let host = Altered::new(&[LATER_COMMIT])?;
    let ops = ["TOP_K", "ARGSORT", "SET_ROWS", "CPY", "SOFT_MAX"];
    let cases =
        r"^type(_src)?=f32,(type_dst=(f16|q8_0|q4_0|i32),)?.*ne(_src)?=\[\d{1,3},\d,\d,\d\]";
    let mut command = host.command("test-backend-ops")?;
    command.args(["test", "-b", &Card::main().device(), "-o", &ops.join(","), "-p", cases]);
    upstream::judge(&succeed(&mut command)?)?;
    expect_agreement(host.home(), &ops)
}

/// For a host from `GGML_RS_TEST_MORE_HOSTS`, such as upstream's head.
fn real_model(llama: Llama) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let mut command = model::counting_command(llama, Card::main())?;
    command.args(["--device", &Card::main().device()]).env("XDG_CACHE_HOME", cache.path());
    let printed = succeed(&mut command)?;
    model::expect_counting(&printed)?;
    let counters = Counters::read(&printed)?;
    ensure!(counters.total("ours") > 0 && counters.total("refused") == 0, "{printed}");
    ensure!(!printed.complains(), "{printed}");
    Ok(())
}
