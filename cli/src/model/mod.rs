//! The matmuls that llama.cpp will compute for a model, told from its tensors' names and shapes.

mod gguf;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggml_rs_core::FLOATS;
use ggml_rs_dispatch::{Key, MatmulOp, Matrix, Routing};
use regex_lite::Regex;

use self::gguf::{Header, TensorInfo};

/// Parts of the names of matrices that are looked up, convolved or scaled with, not multiplied.
const NOT_MULTIPLIED: [&str; 6] = ["_embd", "embed", "token_types", "conv", "norm", "lerp"];

/// One of a model's matmuls.
#[derive(Debug, PartialEq, Eq)]
pub struct Layer {
    pub key: Key,
    /// Whether it is only the matmul that gives the logits, which few tokens of a prompt reach.
    pub is_output: bool,
}

/// The distinct matmuls of the model in `path`, which may be any part of a split one.
pub fn layers(path: &Path) -> Result<Vec<Layer>> {
    let headers = headers(path)?;
    let mut numbers = headers.iter().flat_map(|header| &header.numbers);
    let used = numbers.find(|(name, _)| name.ends_with(".expert_used_count")).map(|(_, &n)| n);
    let tensors = headers.iter().flat_map(|header| &header.tensors);
    let weights: Weights =
        tensors.filter_map(|t| Some((t.name.strip_suffix(".weight")?, t))).collect();

    let mut layers = BTreeMap::new();
    let (mut unknown, output) =
        (0, ["output", "token_embd"].into_iter().find(|&n| weights.contains_key(n)));
    for (&name, tensor) in &weights {
        let is_output = Some(name) == output;
        if !is_output && NOT_MULTIPLIED.iter().any(|part| name.contains(part)) {
            continue;
        }
        unknown += usize::from(tensor.format.is_none());
        let key = key(name, tensor, &weights, used)
            .with_context(|| format!("{}: tensor {:?}", path.display(), tensor.name))?;
        if let Some(key) = key {
            *layers.entry(key).or_insert(true) &= is_output;
        }
    }
    if unknown > 0 {
        eprintln!("note: {unknown} tensors are in formats for which ggml-rs has no kernel");
    }
    ensure!(!layers.is_empty(), "{} has no weights that ggml-rs multiplies", path.display());
    Ok(layers.into_iter().map(|(key, is_output)| Layer { key, is_output }).collect())
}

/// Tensors by their names without `.weight`.
type Weights<'a> = HashMap<&'a str, &'a TensorInfo>;

/// `None` for vectors, tables of integers, and stacks of matrices other than experts.
fn key(name: &str, tensor: &TensorInfo, all: &Weights, used: Option<u64>) -> Result<Option<Key>> {
    let routed = name.ends_with("_exps");
    let (Some(format), [depth @ (2..), rows @ (2..), experts @ (1..), 1]) =
        (tensor.format, tensor.shape)
    else {
        return Ok(None);
    };
    let is_integer = !FLOATS.contains(&format) && !format.is_quantized();
    if is_integer || experts > 1 && !routed {
        return Ok(None);
    }
    let routing = routed.then(|| {
        let used = used.map(|used| used as usize).filter(|used| (1..=experts).contains(used));
        used.map(|used| Routing { used, experts }).context("no valid expert_used_count is given")
    });
    // The plugin joins gate and up if they are alike, and otherwise runs two plain matmuls.
    let gated = [("ffn_gate", "ffn_up"), ("ffn_up", "ffn_gate")].iter().any(|(own, other)| {
        let twin = all.get(name.replace(own, other).as_str()).filter(|_| name.contains(own));
        twin.is_some_and(|twin| (twin.format, twin.shape) == (tensor.format, tensor.shape))
    });
    let (op, matrix) = (MatmulOp { gated, routed }, Matrix { depth, rows });
    Ok(Some(Key::new(op, format, matrix, routing.transpose()?)?))
}

fn header(path: &Path) -> Result<Header> {
    let read = || {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        gguf::read(File::open(path)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn headers(path: &Path) -> Result<Vec<Header>> {
    let given = header(path)?;
    let count = given.numbers.get("split.count").copied().unwrap_or(0);
    if count < 2 {
        return Ok(vec![given]);
    }
    let part = |index| {
        let path = part_path(path, index, count)?;
        let header = header(&path)?;
        let is_right = header.numbers.get("split.no") == Some(&index);
        ensure!(is_right, "{} is not part {} of the model", path.display(), index + 1);
        Ok(header)
    };
    (0..count).map(part).collect()
}

/// Part `index`, from 0, of the model that `path` is a part of.
fn part_path(path: &Path, index: u64, count: u64) -> Result<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let numbered = Regex::new(r"(?i)^(.*-)\d{5}(-of-\d{5}\.gguf)$")?.captures(&name);
    let (_, [stem, end]) = numbered.map(|found| found.extract()).with_context(|| {
        format!("{name} is one of {count} parts, but is not named NAME-00001-of-{count:05}.gguf")
    })?;
    Ok(path.with_file_name(format!("{stem}{:05}{end}", index + 1)))
}
