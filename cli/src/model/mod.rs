//! The matmuls that llama.cpp will compute for a model, told from its tensors' names and shapes.

mod gguf;
mod source;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use ggml_rs_core::FLOATS;
use ggml_rs_dispatch::{Key, MatmulOp, Matrix, Routing};
use ggml_rs_tuning::case::{self, Case};
use regex_lite::Regex;

use self::gguf::{Header, TensorInfo};
pub use self::source::Source;
use crate::output::notify;

/// The matmuls of Llama 3 8B in Q4_K_M and Q8_0, and the experts of Qwen3-30B-A3B in Q4_K_M. The
/// number of tokens is there only to make each a case.
const COMMON: [&str; 5] = [
    "mul_mat:q4_K,q8_0:4096x4096,4096x1024,14336x4096:1",
    "mul_mat:q6_K:4096x1024,14336x4096:1",
    "swiglu:q4_K,q8_0:4096x14336:1",
    "swiglu_id:q4_K:2048x768:1",
    "mul_mat_id:q4_K,q6_K:768x2048:1",
];
const SHAPES_BY_HAND: &str = "if llama.cpp loads it, name its matmuls with --case";

/// Parts of the names of matrices that are looked up, convolved or scaled with, not multiplied.
const NOT_MULTIPLIED: [&str; 6] = ["_embd", "embed", "token_types", "conv", "norm", "lerp"];

/// One of a model's matmuls.
#[derive(Debug, PartialEq, Eq)]
pub struct Layer {
    pub key: Key,
    /// Whether it is only the matmul that gives the logits, which few tokens of a prompt reach.
    pub is_output: bool,
}

/// All of a model's matmuls.
pub struct Matmuls {
    /// The distinct ones.
    pub layers: Vec<Layer>,
    /// The tensors that are left out for their format.
    unknown: usize,
}

impl Matmuls {
    /// What a profile knows the model by.
    pub fn weights(&self) -> ggml_rs_dispatch::Weights {
        self.layers.iter().map(|layer| layer.key).collect()
    }

    /// Those of the model in `path`, which may be any part of a split one.
    pub fn of(path: &Path) -> Result<Self> {
        let headers = headers(path)?;
        let tensors = headers.iter().flat_map(|header| &header.tensors);
        let weights: Weights =
            tensors.filter_map(|t| Some((t.name.strip_suffix(".weight")?, t))).collect();

        let mut layers = BTreeMap::new();
        let (mut unknown, output) =
            (0, ["output", "token_embd"].into_iter().find(|&n| weights.contains_key(n)));
        let used = UsedExperts::of(&headers);
        for (&name, tensor) in &weights {
            let is_output = Some(name) == output;
            if !is_output && NOT_MULTIPLIED.iter().any(|part| name.contains(part)) {
                continue;
            }
            unknown += usize::from(tensor.format.is_none());
            let key = key(name, tensor, &weights, used.by(name)).map_err(|cause| {
                anyhow!("{}: tensor {:?}: {cause}; {SHAPES_BY_HAND}", path.display(), tensor.name)
            })?;
            if let Some(key) = key {
                *layers.entry(key).or_insert(true) &= is_output;
            }
        }
        ensure!(
            !layers.is_empty(),
            "{} has no weights that ggml-rs multiplies; name a model in a format that docs/ops.md lists",
            path.display()
        );
        let layers = layers.into_iter().map(|(key, is_output)| Layer { key, is_output }).collect();
        Ok(Self { layers, unknown })
    }
}

/// The distinct matmuls of the model in `path`, or with none those of some common models.
pub fn layers_or_common(path: Option<&Path>) -> Result<Vec<Layer>> {
    let Some(path) = path else {
        let layer = |case| match case {
            Case::Matmul(matmul) => Some(Layer { key: matmul.key, is_output: false }),
            Case::TopK(_) => None,
        };
        return Ok(case::parse_all(&COMMON)?.into_iter().filter_map(layer).collect());
    };
    let Matmuls { layers, unknown } = Matmuls::of(path)?;
    if unknown > 0 {
        notify(format_args!(
            "note: {unknown} tensors are in formats for which ggml-rs has no kernel"
        ));
    }
    Ok(layers)
}

/// The part that llama.cpp must be given, once every part has been found whole.
pub fn first_part(path: &Path) -> Result<PathBuf> {
    match headers(path)?.len() {
        1 => Ok(path.into()),
        count => part_path(path, 0, count as u64),
    }
}

/// The number of the model's layers, by the names of its tensors.
pub fn layer_count(path: &Path) -> Result<u32> {
    let headers = headers(path)?;
    let names = headers.iter().flat_map(|header| &header.tensors).map(|tensor| &tensor.name);
    let layer = |name: &String| name.strip_prefix("blk.")?.split_once('.')?.0.parse::<u16>().ok();
    Ok(names.filter_map(layer).max().map_or(0, |last| u32::from(last) + 1))
}

/// The experts that a token goes to: one number for all layers, or one for each.
struct UsedExperts<'a> {
    feed_forward: &'a [u64],
    attention: &'a [u64],
}

impl<'a> UsedExperts<'a> {
    fn of(headers: &'a [Header]) -> Self {
        let find = |key| {
            let mut numbers = headers.iter().flat_map(|header| &header.numbers);
            // A key starts with the name of the model's architecture.
            let found =
                numbers.find(|(name, _)| name.split_once('.').is_some_and(|it| it.1 == key));
            found.map_or(&[][..], |(_, values)| values)
        };
        Self {
            feed_forward: find("expert_used_count"),
            attention: find("attention.value_expert_used_count"),
        }
    }

    /// For the tensor called `blk.LAYER.ROLE`.
    fn by(&self, name: &str) -> Option<u64> {
        let (layer, role) = name.strip_prefix("blk.")?.split_once('.')?;
        match if role.starts_with("attn_") { self.attention } else { self.feed_forward } {
            [all] => Some(*all),
            each => each.get(layer.parse::<usize>().ok()?).copied(),
        }
    }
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
    let open = || {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        Ok(File::open(path)?)
    };
    let fault =
        |cause: Error, remedy| anyhow!("cannot read {}: {cause:#}; {remedy}", path.display());
    let file = open()
        .map_err(|cause| fault(cause, "give -m a GGUF file, with any other parts beside it"))?;
    gguf::read(file).map_err(|cause| fault(cause, "download the model as GGUF again"))
}

fn headers(path: &Path) -> Result<Vec<Header>> {
    let given = header(path)?;
    let count = given.number("split.count").unwrap_or(0);
    if count < 2 {
        return Ok(vec![given]);
    }
    let part = |index| {
        let path = part_path(path, index, count)?;
        let header = header(&path)?;
        let is_right = header.number("split.no") == Some(index);
        ensure!(
            is_right,
            "{} is not part {} of the model; give the parts their first names",
            path.display(),
            index + 1
        );
        Ok(header)
    };
    (0..count).map(part).collect()
}

/// Part `index`, from 0, of the model that `path` is a part of.
fn part_path(path: &Path, index: u64, count: u64) -> Result<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let numbered = Regex::new(r"(?i)^(.*-)\d{5}(-of-\d{5}\.gguf)$")?.captures(&name);
    let (_, [stem, end]) = numbered.map(|found| found.extract()).with_context(|| {
        format!("{name} is one of {count} parts, but is not named NAME-00001-of-{count:05}.gguf; give it its first name")
    })?;
    Ok(path.with_file_name(format!("{stem}{:05}{end}", index + 1)))
}
