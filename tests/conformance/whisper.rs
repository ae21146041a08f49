//! whisper.cpp transcribes through the archive's plugin, with openai/whisper-tiny.

use std::fs;

use anyhow::{Result, ensure};

use crate::harness::release::{Release, at_home, expect_agreement};
use crate::harness::{Counters, Suite, given_path, succeed};

/// `espeak-ng -v en-us -s 150 "Good morning, everyone."`, at 16 kHz.
const SPEECH: &[u8] = include_bytes!("good_morning.ogg");
/// The encoder hears 5 s in place of 30, and the decoder is greedy: the simulator is slow.
const OPTIONS: &str = "-f speech.ogg --audio-ctx 256 -bs 1 -bo 1 -nf -nt -t 1";
const ENCODER_MATMULS: u64 = 4 * 6;

pub fn register(suite: &mut Suite) {
    suite.test("gives_the_cpus_text", transcribes);
}

fn transcribes() -> Result<()> {
    let release = Release::unpack()?;
    fs::write(release.home().join("speech.ogg"), SPEECH)?;
    let whisper = given_path("GGML_RS_TEST_WHISPER")?.join("bin/whisper-cli");
    let mut on_cpu = at_home(release.home(), &whisper)?;
    let mut on_ours = release.tool(&["run", "--"])?;
    let model = given_path("GGML_RS_TEST_WHISPER_MODEL")?;
    let [cpus, ours] = [&mut on_cpu, on_ours.arg(&whisper)]
        .map(|command| succeed(command.arg("-m").arg(&model).args(OPTIONS.split(' '))));
    let (cpus, ours) = (cpus?, ours?);

    ensure!(
        cpus.stdout.trim().starts_with("Good morning") && cpus.plugin_lines().is_empty(),
        "{cpus}"
    );
    ensure!(ours.stdout == cpus.stdout, "not `{}`: {ours}", cpus.stdout);
    ensure!(Counters::read(&ours)?.of("ours", "MUL_MAT") > ENCODER_MATMULS, "{ours}");
    expect_agreement(release.home(), &["MUL_MAT", "FLASH_ATTN_EXT", "NORM", "GELU"])
}
