//! The one change that is made to a module before the driver sees it.

const HEADER_WORDS: usize = 5;
const OP_SPEC_CONSTANT_TRUE: u16 = 48;
const OP_SPEC_CONSTANT_FALSE: u16 = 49;

/// Sets the module's specialisation constant, `lacks_xmx` in `matrix.h`, if it has it. The runtime
/// has no call for this in modules that it did not link itself.
pub(crate) fn specialise_for_cpu(module: &mut [u8]) {
    let (words, _) = module.as_chunks_mut::<4>();
    let mut index = HEADER_WORDS;
    // An instruction starts with its opcode and its length in words.
    while let Some([opcode @ .., low, high]) = words.get_mut(index) {
        if *opcode == OP_SPEC_CONSTANT_FALSE.to_le_bytes() {
            *opcode = OP_SPEC_CONSTANT_TRUE.to_le_bytes();
        }
        index += usize::from(u16::from_le_bytes([*low, *high]).max(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_opcodes_change() {
        let module = |opcode: u32| -> Vec<u8> {
            let words = [0x0723_0203, 49, 49, 49, 0, 2 << 16 | 17, 49, 3 << 16 | opcode, 49, 49];
            words.into_iter().flat_map(u32::to_le_bytes).collect()
        };
        let mut changed = module(49);
        specialise_for_cpu(&mut changed);
        assert_eq!(changed, module(48));
    }
}
