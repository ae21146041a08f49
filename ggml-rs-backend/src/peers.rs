//! Whether one card can be trusted to copy from another.
//!
//! On some boards, AMD's above all, such a copy succeeds and delivers other bytes.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;

use ggml_rs_kernels_common::{Command, Memory, Transfer};

use crate::card::Card;
use crate::error::Error;
use crate::lock;

/// Enough that the runtime takes the path of a large copy.
const WORDS: u32 = 1 << 18;

/// Tries each pair once.
pub fn can_copy(from: &Card, to: &Card) -> bool {
    static VERDICTS: Mutex<BTreeMap<[usize; 2], bool>> = Mutex::new(BTreeMap::new());
    let key = [from, to].map(|card| ptr::from_ref(card).addr());
    let try_once = || {
        let fault = match copies_a_pattern(from, to) {
            Ok(true) => return true,
            Ok(false) => "other bytes arrived".into(),
            Err(error) => error.to_string(),
        };
        tracing::warn!(
            "a trial copy from {from} to {to} failed ({fault}), so copies go through the host"
        );
        false
    };
    ptr::eq(from, to) || *lock(&VERDICTS).entry(key).or_insert_with(try_once)
}

fn copies_a_pattern(from: &Card, to: &Card) -> Result<bool, Error> {
    let pattern: Vec<u32> = (1..=WORDS).map(|index| index.wrapping_mul(0x9e37_79b9)).collect();
    let (mut copied, bytes) = (vec![0u32; pattern.len()], 4 * u64::from(WORDS));
    let source = from.device.allocate(Memory::Device, bytes)?;
    let target = to.device.allocate(Memory::Device, bytes)?;
    let flat = |source, destination| Transfer::flat(source, destination, bytes);
    // SAFETY: all four places have that many bytes, and each command is waited for.
    unsafe {
        from.run_now(Command::Upload(flat(pattern.as_ptr() as u64, source.address())))?;
        to.run_now(Command::Fill { address: target.address(), bytes, value: 0 })?;
        to.run_now(Command::Copy(flat(source.address(), target.address())))?;
        to.run_now(Command::Download(flat(target.address(), copied.as_mut_ptr() as u64)))?;
    }
    Ok(copied == pattern)
}
