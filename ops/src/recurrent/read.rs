//! ggml's recurrent nodes as ops. Each packs its results and then its states into one tensor.

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::Fields;

use crate::common::checks::require;
use crate::recurrent::{CausalConv, Rule, Scan};
use crate::{NO_KERNEL, Op};

pub(super) fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    Ok(match fields.node().op() {
        "SSM_CONV" => Box::new(CausalConv {
            input: fields.operand(0)?,
            taps: fields.operand(1)?,
            bias: None,
            has_silu: false,
            output: fields.output()?,
        }),
        "GATED_DELTA_NET" => Box::new(delta(fields)?),
        "SSM_SCAN" => Box::new(mamba(fields)?),
        "RWKV_WKV6" => Box::new(linear(fields, Rule::Rwkv6, &[0, 2, 4, 3], 1)?),
        "RWKV_WKV7" => Box::new(linear(fields, Rule::Rwkv7, &[2, 0, 1, 4, 5], 3)?),
        "GATED_LINEAR_ATTN" => Box::new(Scan {
            scale: fields.float(0),
            ..linear(fields, Rule::Linear, &[0, 2, 3], 1)?
        }),
        _ => return Err(NO_KERNEL),
    })
}

/// A scan with no gates or rates, from packed states.
fn scan(
    fields: &Fields<'_>,
    rule: Rule,
    vectors: Vec<Tensor>,
    values: Tensor,
    initial: Tensor,
    snapshots: u64,
) -> Result<Scan, Refusal> {
    let ([rows, heads, tokens, sequences], whole) = (values.shape, fields.output()?);
    let size = vectors[0].shape[0] * rows * heads;
    require(size > 0 && tokens > 0, "no tokens, or an empty state")?;
    require(initial.is_packed() && whole.is_packed(), "a state or an output with gaps")?;
    // Some older hosts say by the size alone that they want snapshots, and order them otherwise.
    let fits = whole.elements() == values.elements() + size * sequences * snapshots
        && initial.elements().is_multiple_of(size);
    require(fits, "states of an unknown layout")?;
    let rest = Tensor { address: whole.address + 4 * values.elements(), ..whole };
    Ok(Scan {
        rule,
        vectors,
        values,
        gates: None,
        rates: None,
        initial: initial.reshaped([size, initial.elements() / size, 1, 1]),
        slots: None,
        feed: None,
        scale: 1.0,
        output: whole.reshaped(values.shape),
        snapshots: rest.reshaped([size, sequences, snapshots.min(tokens), 1]),
    })
}

/// Hosts that have no such parameter keep the last state alone.
fn snapshots(fields: &Fields<'_>) -> Result<u64, Refusal> {
    Ok(fields.count(0)?.max(1))
}

fn delta(fields: &Fields<'_>) -> Result<Scan, Refusal> {
    let (values, gates) = (fields.operand(2)?, fields.operand(3)?);
    let mut vectors = vec![fields.operand(1)?, fields.operand(0)?];
    let is_scalar = gates.shape[0] == 1;
    vectors.extend((!is_scalar).then_some(gates));
    let rule = if is_scalar { Rule::Delta } else { Rule::ChannelDelta };
    Ok(Scan {
        gates: is_scalar.then_some(gates),
        rates: Some(fields.operand(4)?),
        scale: 1.0 / (values.shape[0] as f32).sqrt(),
        ..scan(fields, rule, vectors, values, fields.operand(5)?, snapshots(fields)?)?
    })
}

fn mamba(fields: &Fields<'_>) -> Result<Scan, Refusal> {
    let (x, dt, a) = (fields.operand(1)?, fields.operand(2)?, fields.operand(3)?);
    let vectors = vec![fields.operand(4)?, fields.operand(5)?];
    let ([run_rows, all_runs, tokens, sequences], heads) = (x.shape, vectors[0].shape[1]);
    let fits = heads > 0
        && all_runs.is_multiple_of(heads)
        && dt.shape == [all_runs, tokens, sequences, 1]
        && a.shape[1..] == [all_runs, 1, 1];
    require(fits, "operands whose shapes disagree")?;
    let is_packed = x.has_packed_rows() && x.strides[1] == 4 * run_rows;
    require(is_packed && dt.is_packed() && a.is_packed(), "operands with gaps")?;
    let runs = all_runs / heads;
    let values = Tensor {
        shape: [run_rows * runs, heads, tokens, sequences],
        strides: [4, 4 * run_rows * runs, x.strides[2], x.strides[3]],
        ..x
    };
    let gates = dt.reshaped([runs, heads, tokens, sequences]);
    let (rule, rates) = match a.shape[0] {
        1 => (Rule::Mamba2, Tensor { shape: gates.shape, strides: [4, 4 * runs, 0, 0], ..a }),
        keys => (Rule::Mamba, a.reshaped([keys, runs, heads, 1])),
    };
    Ok(Scan {
        gates: Some(gates),
        rates: Some(rates),
        slots: Some(fields.operand(6)?),
        ..scan(fields, rule, vectors, values, fields.operand(0)?, snapshots(fields)?)?
    })
}

/// An op whose operands list the tokens of one sequence after another. The state is the last.
fn linear(
    fields: &Fields<'_>,
    rule: Rule,
    vectors: &[usize],
    values: usize,
) -> Result<Scan, Refusal> {
    let (initial, values) = (fields.operand(vectors.len() + 1)?, fields.operand(values)?);
    let ([size, heads, all_tokens, _], sequences) = (values.shape, initial.shape[1]);
    require(sequences > 0 && all_tokens.is_multiple_of(sequences), "sequences of unequal length")?;
    let shape = [size, heads, all_tokens / sequences, sequences];
    let by_sequence = |tensor: Tensor, is_constant: bool| {
        let elements = if is_constant { size * heads } else { size * heads * all_tokens };
        // Before it loads the bonus, llama.cpp asks about it among operands of made-up sizes. If we
        // refused that, it would stay in host memory, and its op on the CPU.
        let is_unloaded = is_constant && tensor.address == 0;
        require(
            tensor.is_packed() && (tensor.elements() == elements || is_unloaded),
            "an operand of another shape",
        )?;
        let constant = Tensor { shape, strides: [4, 4 * size, 0, 0], ..tensor };
        Ok(if is_constant { constant } else { tensor.reshaped(shape) })
    };
    let vector =
        |(rank, &index)| by_sequence(fields.operand(index)?, (rule, rank) == (Rule::Rwkv6, 3));
    let vectors = vectors.iter().enumerate().map(vector).collect::<Result<_, Refusal>>()?;
    scan(fields, rule, vectors, by_sequence(values, false)?, initial, 1)
}
