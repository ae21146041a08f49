//! SSM_CONV: the short convolution of each channel with its own past.

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal, Tensor};

use crate::common::args::Extent;
use crate::common::checks::{counted, require, require_list, require_singles};
use crate::common::items::{THREADS, address};
use crate::fusion::hazard::{Footprint, Reading};
use crate::recurrent::args::CausalConvArgs;
use crate::{Op, Plan};

/// A whole line of the cache in each channel of the input.
const TILE_TOKENS: u32 = 32;
/// The fewest, which fill two lines of the output.
const TILE_CHANNELS: u32 = 64;

/// `output[c, t] = silu(bias[c] + sum over i of taps[i, c] * input[t + i, c])`, in each sequence. All
/// are F32.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct CausalConv {
    pub input: Tensor,
    pub taps: Tensor,
    pub bias: Option<Tensor>,
    pub has_silu: bool,
    pub output: Tensor,
}

pub(super) fn kernel() -> Kernel {
    Kernel::new("recurrent/conv.h", "causal_conv", THREADS)
}

impl Op for CausalConv {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let Self { input, taps, bias, has_silu, output } = self;
        let ([channels, tokens, sequences, _], tap_count) = (output.shape, taps.shape[0]);
        require_singles("output", output, [channels, tokens, sequences, 1])?;
        require_singles("taps", taps, [tap_count, channels, 1, 1])?;
        require_singles("input", input, [tokens + tap_count - 1, channels, sequences, 1])?;
        bias.iter().try_for_each(|bias| require_list("bias", bias, Format::F32, channels))?;

        let (channels, tokens) = (counted(channels)?, counted(tokens)?);
        let tile_tokens = tokens.min(TILE_TOKENS);
        let tile_channels = (THREADS / tile_tokens.next_power_of_two()).max(TILE_CHANNELS);
        // Odd, so that neighbouring channels lie in different banks.
        let pitch = (u64::from(tile_tokens) + 2 * tap_count - 1) | 1;
        let shared_bytes = 4 * pitch * u64::from(tile_channels);
        require(
            tap_count > 0 && shared_bytes <= caps.shared_bytes.into(),
            "too many taps, or none",
        )?;
        let tiles = [channels.div_ceil(tile_channels), tokens.div_ceil(tile_tokens)];
        let blocks = counted(u64::from(tiles[0]) * u64::from(tiles[1]) * sequences)?;
        let arguments = CausalConvArgs {
            input: input.into(),
            taps: taps.into(),
            output: output.into(),
            bias: address(*bias),
            pitch: Extent::new(pitch),
            tap_count: tap_count as u32,
            channels,
            tokens,
            channel_bits: tile_channels.ilog2(),
            tile_tokens,
            channel_tiles: tiles[0],
            token_tiles: tiles[1],
            has_silu: (*has_silu).into(),
            padding: 0,
        };
        let geometry = Geometry { blocks, threads: THREADS, shared_bytes: shared_bytes as u32 };
        Ok(Plan::single(kernel(), geometry, &arguments).unmeasured())
    }

    fn footprint(&self) -> Option<Footprint> {
        let operands = [self.input, self.taps].into_iter().chain(self.bias);
        Some(Footprint::default().writing(self.output).reading(Reading::Throughout, operands))
    }
}
