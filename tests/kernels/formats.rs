//! Every decoder and encoder, run as a kernel, against ggml's own.

use std::env;
use std::ffi::{c_char, c_void};
use std::path::Path;
use std::sync::LazyLock;

use ggml_rs_core::{Format, QUANTIZED};
use ggml_rs_ops::copy::{CACHE_BLOCK_FORMATS, Convert};
use libloading::Library;

use crate::gpu::Gpu;

type RowFunction = unsafe extern "C" fn(*const c_void, *mut c_void, i64);

/// `ggml_type_traits`
#[repr(C)]
struct Traits {
    name: *const c_char,
    block_elements: i64,
    interleave: i64,
    block_bytes: usize,
    is_quantized: bool,
    to_float: Option<RowFunction>,
    from_float: Option<RowFunction>,
}

static GGML: LazyLock<Library> = LazyLock::new(|| {
    let host = env::var_os("GGML_RS_TEST_HOST").expect("no host: run `cargo xtask test`");
    // SAFETY: ggml's initialisers touch only its own state.
    unsafe { Library::new(Path::new(&host).join("libggml-base.so")) }.unwrap()
});

fn traits(format: Format) -> &'static Traits {
    // SAFETY: this is the function's signature, and it returns an entry of a static table.
    let traits = unsafe {
        let get = GGML.get::<unsafe extern "C" fn(u32) -> *const Traits>("ggml_get_type_traits");
        &*get.unwrap()(format as u32)
    };
    assert_eq!(traits.block_elements as u64, format.block_elements());
    assert_eq!(traits.block_bytes as u64, format.block_bytes());
    traits
}

fn elements_in(format: Format, bytes: &[u8]) -> u64 {
    bytes.len() as u64 / format.block_bytes() * format.block_elements()
}

fn ggml_decode(format: Format, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![0f32; elements_in(format, bytes) as usize];
    let (function, count) = (traits(format).to_float.unwrap(), values.len() as i64);
    // SAFETY: both buffers hold `count` elements.
    unsafe { function(bytes.as_ptr().cast(), values.as_mut_ptr().cast(), count) };
    values
}

fn ggml_encode(format: Format, values: &[f32]) -> Vec<u8> {
    let mut bytes = vec![0u8; format.row_bytes(values.len() as u64) as usize];
    let (function, count) = (traits(format).from_float.unwrap(), values.len() as i64);
    // SAFETY: both buffers hold `count` elements.
    unsafe { function(values.as_ptr().cast(), bytes.as_mut_ptr().cast(), count) };
    bytes
}

fn convert<T: bytemuck::Pod>(from: Format, to: Format, bytes: &[u8]) -> Vec<T> {
    let mut gpu = Gpu::new();
    let input = gpu.tensor(from, [elements_in(from, bytes), 1, 1, 1], bytes);
    let output = gpu.empty(to, input.shape);
    gpu.run(&Convert { input, output });
    gpu.read(&output)
}

/// Random bytes reach every bit of a block, which encoded values need not.
pub fn decoders_match_ggml_on_random_blocks() {
    let mut random = fastrand::Rng::with_seed(1);
    let scalars = [Format::F16, Format::BF16, Format::F8_E4M3];
    for &format in QUANTIZED.iter().chain(&CACHE_BLOCK_FORMATS).chain(&scalars) {
        let mut bytes = vec![0; 4001 * format.block_bytes() as usize];
        random.fill(&mut bytes);
        let ours = convert::<f32>(format, Format::F32, &bytes);
        let theirs = ggml_decode(format, &bytes);
        let width = format.block_elements() as usize;
        for (ours, theirs) in ours.chunks(width).zip(theirs.chunks(width)) {
            // Subtracting a minimum cancels digits, so errors are relative to the block.
            let peak = theirs.iter().filter(|x| x.is_finite()).fold(0f32, |a, b| a.max(b.abs()));
            let agree = |(a, b): (&f32, &f32)| match b.is_finite() {
                true => (a - b).abs() <= 2.0 * f32::EPSILON * peak,
                false => !a.is_finite(),
            };
            assert!(ours.iter().zip(theirs).all(agree), "{format}: {ours:?}, not {theirs:?}");
        }
    }
}

fn block_encoders_match_ggml() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut values = vec![0.0; 32];
    values.extend([-3.5; 32]);
    for exponent in (-12..12).cycle().take(2001) {
        values.extend((0..32).map(|_| (random.f32() - 0.5) * 2f32.powi(exponent)));
    }
    for format in CACHE_BLOCK_FORMATS {
        let ours = convert::<u8>(Format::F32, format, bytemuck::cast_slice(&values));
        let (ours, theirs) =
            (ggml_decode(format, &ours), ggml_decode(format, &ggml_encode(format, &values)));
        assert_eq!(ours[..64], theirs[..64], "{format}, on constant blocks");
        // ggml's own encoders disagree on near-ties: its CPU backend rounds Q8_0 as we do.
        let differing = ours.chunks(32).zip(theirs.chunks(32)).filter(|(a, b)| a != b).count();
        assert!(differing <= 4, "{format}: {differing} blocks differ");
    }
}

/// Every FP16 value includes every tie, subnormal and overflow of the 8-bit format.
fn scalar_encoders_match_ggml_exactly() {
    let mut random = fastrand::Rng::with_seed(3);
    let values: Vec<f32> = (0..=u16::MAX)
        .map(|bits| half::f16::from_bits(bits).to_f32())
        .chain((0..10_000).map(|_| f32::from_bits(random.u32(..))))
        .collect();
    for format in [Format::F16, Format::BF16, Format::F8_E4M3] {
        let ours =
            ggml_decode(format, &convert(Format::F32, format, bytemuck::cast_slice(&values)));
        let theirs = ggml_decode(format, &ggml_encode(format, &values));
        for ((a, b), value) in ours.iter().zip(theirs).zip(&values) {
            let agree = a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
            assert!(agree, "{format}: {value} became {a}, not {b}");
        }
    }
}

crate::on_cards!(
    ggml_rs_tests::Card::has_new_warp =>
    decoders_match_ggml_on_random_blocks,
    block_encoders_match_ggml,
    scalar_encoders_match_ggml_exactly,
);
