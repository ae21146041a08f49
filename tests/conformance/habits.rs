//! Settings and arguments as people type them give the clean result, or a message with the cause.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use ggml_rs_core::Architecture;

use crate::harness::{Card, Suite, Tool, given_path, run, succeed, tiny};
use crate::tool::{expect, tool};

const UNTUNED: Card = Card::Simulated(Architecture::Cuda(75));

pub fn register(suite: &mut Suite) {
    suite.on_cuda_simulator("switches_take_the_usual_words", switches);
    suite.on_cuda_simulator("a_tilde_is_the_home_folder", tilde);
    suite.on_cuda_simulator("run_knows_the_model_however_it_is_named", hint_follows_the_model);
    suite.test("an_architecture_may_be_a_card_or_any_capability", architectures);
    suite.test("tune_and_explain_take_the_same_tokens", tokens);
    suite.test("too_much_is_refused_before_anything_is_loaded", limits);
    suite.test("bash_completes_commands_and_options", completions);
}

/// `ggml-rs` with no card, host or setting.
fn bare(line: &str) -> Result<Command> {
    let mut command = Command::new(given_path("GGML_RS_TEST_CLI")?);
    command.env_clear().args(line.split(' '));
    Ok(command)
}

fn switches() -> Result<()> {
    let tool = Tool::beside_stock(Card::main())?;
    let bench = |settings: [(&str, &str); 3]| {
        let mut command = tool.command("bench -p 0 -n 4 -d 0 -r 1 -t 1")?;
        succeed(command.arg("-m").arg(tiny::model()?).envs(settings))
    };
    let printed =
        bench([("GGML_RS_REPLAY", "0"), ("GGML_RS_DELEGATE", "off"), ("GGML_RS_LOG", "1")])?;
    expect(&printed, &["runs its own kernels only", "nodes: ours="])?;
    let counts = printed.plugin_lines().into_iter().filter(|line| line.contains(" replayed="));
    ensure!(counts.into_iter().all(|line| line.contains(" replayed=0;")), "{printed}");

    let printed =
        bench([("GGML_RS_REPLAY", "True"), ("GGML_RS_SYCL_SUBGROUP", "16"), ("GGML_RS_LOG", "1")])?;
    expect(
        &printed,
        &["delegates to CUDA0", "warning: ignoring GGML_RS_SYCL_SUBGROUP", "SYCL_SUB_GROUP"],
    )?;

    let printed = run(self::tool(&["run", "--", "true"])?.env("GGML_RS_REPLAY", "maybe"))?;
    ensure!(!printed.status.success() && !printed.stderr.contains("no GPU"), "{printed}");
    expect(&printed, &["GGML_RS_REPLAY is \"maybe\", but must be on or off; correct"])
}

fn tilde() -> Result<()> {
    let (tool, home, work) = (Tool::new(Card::main())?, tempfile::tempdir()?, tempfile::tempdir()?);
    fs::copy(tiny::model()?, home.path().join("m.gguf"))?;
    let at_home = |mut command: Command, profile: &str| {
        run(command.current_dir(&work).env("HOME", home.path()).env("GGML_RS_PROFILE", profile))
    };
    let tune = || tool.tune("--case mul_mat:f32:8x2:1");
    expect(&at_home(tune()?, "~/p.toml")?, &["Done in"])?;
    let printed =
        at_home(tool.command("explain --model=~/m.gguf --json=~/r.json")?, "$HOME/p.toml")?;
    expect(
        &printed,
        &[&format!("profile: {}/p.toml", home.path().display()), "mul_mat:q8_0:128x128:1"],
    )?;
    expect(&at_home(tune()?, "~ann/p.toml")?, &["no shell has expanded `~ann`"])?;
    expect(&at_home(tune()?, "0")?, &["nowhere to put a profile"])?;
    ensure!(
        home.path().join("r.json").exists() && fs::read_dir(&work)?.count() == 0,
        "files went astray"
    );
    Ok(())
}

fn hint_follows_the_model() -> Result<()> {
    let (tool, cache) = (Tool::new(UNTUNED)?, tempfile::tempdir()?);
    let repository = cache.path().join("models--ann--tiny");
    let model = repository.join("snapshots/0a/tiny-Q8_0.gguf");
    ["refs", "snapshots/0a"].iter().try_for_each(|it| fs::create_dir_all(repository.join(it)))?;
    fs::write(repository.join("refs/main"), "0a")?;
    fs::copy(tiny::model()?, &model)?;
    let hint = |arguments: &str, (variable, value): (&str, &str)| {
        let mut command = tool.hostless(&format!("run -- true {arguments}"))?;
        anyhow::Ok(succeed(command.env("LLAMA_CACHE", cache.path()).env(variable, value))?.stderr)
    };
    let (none, lacks) =
        (("LLAMA_ARG_THREADS", "1"), " tuned for this model. `ggml-rs tune --device RS-CUDA0");

    // One case of another model.
    succeed(&mut tool.tune("--case mul_mat:f32:8x2:1")?)?;
    for (arguments, variable, text) in [
        ("-hf ann/tiny", none, "-hf ann/tiny` does that."),
        ("-c 9", ("LLAMA_ARG_HF_REPO", "ann/tiny:q8_0"), "-hf ann/tiny:q8_0` does that."),
        ("-c 9", ("LLAMA_ARG_MODEL", &model.to_string_lossy()), "tiny-Q8_0.gguf` does that."),
        ("-hf ann/other", none, "does that after the download."),
    ] {
        let shown = hint(arguments, variable)?;
        ensure!(shown.contains(lacks) && shown.contains(text), "{arguments}: {shown}");
    }
    ensure!(
        !hint("-hf ann/tiny", ("LLAMA_ARG_DEVICE", "none"))?.contains("tuned"),
        "no card of ours is used"
    );

    let mut explain = tool.command("explain -hf ann/tiny --tokens 1")?;
    let (_, report) = tool.json(explain.env("LLAMA_CACHE", cache.path()))?;
    let entries = report["cases"].as_array().into_iter().flatten().map(|case| {
        let name: Vec<_> = case["case"].as_str().unwrap_or_default().split(':').collect();
        format!(
            "{{ op = {:?}, format = {:?}, shape = {:?}, tokens = 1 }},",
            name[0], name[1], name[2]
        )
    });
    let text = fs::read_to_string(tool.profile()?)?;
    fs::write(
        tool.profile()?,
        text.replace("products = [", &format!("products = [{}", String::from_iter(entries))),
    )?;
    let shown = hint("-hf ann/tiny", none)?;
    ensure!(!shown.contains("tuned"), "{shown}");

    expect(&run(&mut tool.hostless("run -m model.gguf")?)?, &["name the program first"])
}

fn architectures() -> Result<()> {
    for (typed, code) in [
        ("rtx4090", "sm_89"),
        ("7900XTX", "gfx1100"),
        ("8.7", "sm_86"),
        ("12.1", "sm_120"),
        ("10.1", "sm_100"),
        ("sm_110", "sm_110"),
        ("rx6600", "gfx1032"),
    ] {
        let printed = succeed(&mut bare(&format!("explain --arch {typed}"))?)?;
        expect(&printed, &[&format!("a typical one, {code}\n"), "\nswiglu:q4_K:4096x14336:512\n"])?;
    }
    expect(
        &run(&mut bare("explain --arch gtx1080")?)?,
        &["no kernels for sm_61, only for sm_75, "],
    )?;
    expect(&run(&mut bare("explain --arch rtx9999")?)?, &["names look like sm_86"])
}

fn tokens() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let (_, report) =
        tool.json(bare("explain --arch sm_90 --tokens 1-4,512 -m")?.arg(tiny::model()?))?;
    let names =
        report["cases"].as_array().into_iter().flatten().filter_map(|case| case["case"].as_str());
    let sizes: Vec<_> = names.take(4).filter_map(|name| name.rsplit(':').next()).collect();
    ensure!(sizes == ["1", "2", "4", "512"], "{report}");
    // It gets as far as looking for a host.
    expect(&run(bare("tune --tokens 1-4,512 -m")?.arg(tiny::model()?))?, &["no llama.cpp on PATH"])
}

fn limits() -> Result<()> {
    let many = Vec::from_iter((1..=2000).map(|it| it.to_string())).join(";").replace(';', ",\t");
    let millions = format!("mul_mat:f32:{}:{many}", many.replace(",\t", "x1,\t") + "x1");
    for (line, fault) in [
        ("bench --case mul_mat:q4_K:4096x4096:2,048", "write 2048 for one"),
        ("bench --case mul_mat:f32:400000x500000:1", "GB of host memory"),
        ("tune --case mul_mat:f32:400000x1:500000", "GB of host memory"),
        ("explain --arch sm_90 --case top_k:2147483647x2147483647:1", "the limit of 1 TB"),
        (&format!("bench --list --case {millions}"), "4000000 cases, and the limit is 10000"),
        (&format!("explain --arch sm_90 --tokens {many}"), "and the limit is 10000"),
    ] {
        let printed = run(&mut bare(line)?)?;
        ensure!(
            printed.status.code() == Some(1) && printed.stderr.contains(fault),
            "{fault}: {printed}"
        );
    }
    Ok(())
}

fn completions() -> Result<()> {
    let script = succeed(&mut bare("completions bash")?)?.stdout;
    let complete = |words: &[&str]| {
        let ask = r#"COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            $(complete -p ggml-rs | sed 's/.*-F \([^ ]*\).*/\1/') ggml-rs "${@: -1}" "${@: -2:1}"
            echo "${COMPREPLY[@]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{script}\n{ask}"), "bash", "ggml-rs"]).args(words);
        anyhow::Ok(succeed(&mut bash)?.stdout)
    };
    for (words, offered) in [
        (&["be"][..], "bench\n"),
        (&["tune", "--mo"], "--model\n"),
        (&["profile", "im"], "import\n"),
    ] {
        let found = complete(words)?;
        ensure!(found == offered, "{words:?}: {found}");
    }
    Ok(())
}
