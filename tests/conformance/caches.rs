//! Every format that `-ctk` and `-ctv` take, through a context shift. The host aborts if a device
//! refuses an op on its cache.

use anyhow::{Result, anyhow, ensure};
use ggml_rs_client::Format::{self, *};
use ggml_rs_client::{Backend, Device};

use crate::harness::libllama::LibLlama;
use crate::harness::{Suite, tiny};

const FORMATS: [Format; 10] = [F32, F16, BF16, F8_E4M3, Q8_0, Q5_1, Q5_0, Q4_1, Q4_0, IQ4_NL];
const PROMPT: usize = 24;

pub fn register(suite: &mut Suite) {
    for format in FORMATS {
        suite
            .on_device(&format!("a_shift_moves_the_keys::{format}"), move |on| shift(on, format))
            .on_each_vendor()
            .counting(|it| it.total("refused") == 0 && it.of("ours", "FLASH_ATTN_EXT") > 0);
    }
}

/// The logits of one more token, after the middle of a prompt is dropped and its end is moved.
fn logits(device: Device, format: Format, distance: i32) -> Result<Vec<f32>> {
    let model = LibLlama::open(device)?.load(&tiny::model()?)?;
    let (session, tokens) = (model.session_with_cache(256, format)?, tiny::tokens(0, PROMPT + 1));
    let decode =
        |tokens| session.decode(tokens).map_err(|it| anyhow!("llama_decode returned {it}"));
    decode(&tokens[..PROMPT])?;
    session.shift(8..16, distance)?;
    decode(&tokens[PROMPT..])
}

/// Two devices round a coarse cache differently, so the yardstick is the effect of the shift itself.
fn shift(backend: &Backend, format: Format) -> Result<()> {
    let ours = logits(backend.device(), format, 8)?;
    let cpu = backend.device().host().device("CPU")?;
    let expected = logits(cpu, format, 8)?;
    let distance = |logits: &[f32]| {
        logits.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
    };
    let (error, effect) = (distance(&ours), distance(&logits(cpu, format, 0)?));
    ensure!(error < effect / 2.0, "the error is {error}, and the shift's effect {effect}");
    Ok(())
}
