//! The compiled kernels that are embedded in the library.

/// The driver reads a fatbin's headers in place.
#[repr(C, align(16))]
pub(crate) struct Aligned<Bytes: ?Sized>(pub(crate) Bytes);

/// One module, compiled for one compute capability.
pub(crate) struct Image {
    pub(crate) capability: u32,
    pub(crate) symbols: &'static [&'static str],
    pub(crate) code: &'static Aligned<[u8]>,
}

pub(crate) static IMAGES: &[Image] = include!(concat!(env!("OUT_DIR"), "/images.rs"));

/// The compute capabilities that were built, in rising order.
pub(crate) fn built() -> Vec<u32> {
    let mut capabilities: Vec<u32> = IMAGES.iter().map(|image| image.capability).collect();
    capabilities.dedup();
    capabilities
}

/// The best of `built` for a card. Machine code runs on later minor versions of its major version.
pub(crate) fn best_match(built: &[u32], card: u32) -> Option<u32> {
    built.iter().copied().filter(|&code| code / 10 == card / 10 && code <= card).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_gets_the_newest_code_of_its_own_generation() {
        let built = [75, 80, 86, 90, 120];
        assert_eq!(best_match(&built, 80), Some(80));
        assert_eq!(best_match(&built, 89), Some(86));
        assert_eq!(best_match(&built, 121), Some(120));
        assert_eq!(best_match(&built, 70), None);
        assert_eq!(best_match(&built, 100), None);
    }
}
