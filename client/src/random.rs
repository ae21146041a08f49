//! Seeded inputs. The same seed gives the same bytes, however many cores make them.

use fastrand::Rng;
use half::{bf16, f16};
use rayon::prelude::*;

use crate::{Format, Host};

/// The spread of a trained model's weights.
pub const WEIGHT_RMS: f32 = 0.02;
/// Items that one generator makes: the unit of parallel work.
const CHUNK_ITEMS: usize = 1 << 14;

/// Makes `count` items of `width` values each.
fn generate<T>(
    count: usize,
    width: usize,
    seed: u64,
    item: impl Fn(&mut Rng, &mut [T]) + Sync,
) -> Vec<T>
where
    T: bytemuck::Pod + Send,
{
    let mut values = bytemuck::zeroed_vec(count * width);
    let base = Rng::with_seed(seed).u64(..);
    values.par_chunks_mut(CHUNK_ITEMS * width).enumerate().for_each(|(index, chunk)| {
        let mut rng = Rng::with_seed(base.wrapping_add(index as u64)).fork();
        chunk.chunks_exact_mut(width).for_each(|values| item(&mut rng, values));
    });
    values
}

/// `count` values drawn by `draw`.
pub fn values(count: usize, seed: u64, draw: impl Fn(&mut Rng) -> f32 + Sync) -> Vec<f32> {
    generate(count, 1, seed, |rng, value| value[0] = draw(rng))
}

/// Draws from the standard normal distribution, by the Box-Muller transform.
pub fn normal(rng: &mut Rng) -> f32 {
    (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (std::f32::consts::TAU * rng.f32()).cos()
}

/// For each token, `used` different experts out of `experts`.
pub fn routes(tokens: usize, used: usize, experts: usize, seed: u64) -> Vec<i32> {
    generate(tokens, used, seed, |rng, route| {
        route.copy_from_slice(&rng.choose_multiple(0..experts as i32, used));
        rng.shuffle(route);
    })
}

/// `count` weights in `format`, centred on zero and about as large as a real model's.
pub fn weights(host: &Host, format: Format, count: usize, seed: u64) -> Vec<u8> {
    weights_of_size(host, format, count, seed, WEIGHT_RMS)
}

/// As [`weights`], with a given root mean square if the format has a scale.
///
/// Quantizing would take minutes. Instead each block is random bytes, which every format accepts,
/// with only its floating-point scale chosen.
pub fn weights_of_size(host: &Host, format: Format, count: usize, seed: u64, rms: f32) -> Vec<u8> {
    let blocks = count / format.block_elements() as usize;
    let width = format.block_bytes() as usize;
    let make = |blocks, scale: f32| {
        generate(blocks, width, seed, |rng, block| fill_block(format, scale, rng, block))
    };
    let probe = host.to_float(format, &make(4096 / format.block_elements() as usize, 1.0));
    let unit_rms =
        (probe.iter().map(|value| value * value).sum::<f32>() / probe.len() as f32).sqrt();
    make(blocks, rms / unit_rms)
}

fn fill_block(format: Format, scale: f32, rng: &mut Rng, block: &mut [u8]) {
    match format {
        Format::F32 => block.copy_from_slice(&(scale * normal(rng)).to_le_bytes()),
        Format::F16 => put_half(block, 0, scale * normal(rng)),
        Format::BF16 => block.copy_from_slice(&bf16::from_f32(scale * normal(rng)).to_le_bytes()),
        // Without the two top bits of the exponent, no value passes 0.12 and none is NaN.
        Format::F8_E4M3 => block[0] = rng.u8(..) & 0b1001_1111,
        _ => {
            rng.fill(block);
            put_scale(format, scale * (0.5 + rng.f32()), rng, block);
        }
    }
}

/// The positions of the scales are those of ggml's block structs.
fn put_scale(format: Format, scale: f32, rng: &mut Rng, block: &mut [u8]) {
    use Format::*;
    let signed = if rng.bool() { scale } else { -scale };
    // The second half is the offset that centres unsigned codes on zero.
    let mut put_with_offset = |at, offset: f32| {
        put_half(block, at, scale);
        put_half(block, at + 2, scale * offset);
    };
    match format {
        Q4_1 => put_with_offset(0, -7.5),
        Q5_1 => put_with_offset(0, -15.5),
        Q2_K => put_with_offset(80, 1.5),
        Q4_K => put_with_offset(0, 7.5),
        Q5_K => put_with_offset(0, 15.5),
        Q3_K | Q6_K => put_half(block, block.len() - 2, signed),
        Q1_0 | Q2_0 | Q4_0 | Q5_0 | Q8_0 | IQ1_S | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S
        | IQ4_NL | IQ4_XS => put_half(block, 0, signed),
        // One nibble of the half tops each of the last four 16-bit words.
        IQ1_M => {
            let bits = f16::from_f32(signed).to_bits();
            for (index, word) in block[48..].chunks_exact_mut(2).enumerate() {
                word[1] = word[1] & 0x0F | ((bits >> (4 * index)) as u8) << 4;
            }
        }
        // The scale is a bare F32 exponent.
        MXFP4 => block[0] = (scale.to_bits() >> 23) as u8,
        // Four E4M3 scales, from the smallest, 2^-9, into the normal range.
        NVFP4 => block[..4].fill_with(|| rng.u8(1..12)),
        F32 | F16 | BF16 | F8_E4M3 | I8 | I16 | I32 | I64 => unreachable!("{format} has no scale"),
    }
}

fn put_half(block: &mut [u8], at: usize, value: f32) {
    block[at..at + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
}
