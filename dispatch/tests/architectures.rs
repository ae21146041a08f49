//! A new card of a known family is one row of the table, and nothing else.

use ggml_rs_core::{Architecture, Caps, FLOATS, QUANTIZED, Spec};
use ggml_rs_dispatch::{Key, Matrix, Routing};
use ggml_rs_ops::catalogue;
use ggml_rs_ops::matmul::{candidates, plan};

/// Whether two rows differ only in what says nothing of the hardware's abilities.
fn is_same_family(a: Architecture, b: Architecture) -> bool {
    let &Spec { architecture, support, is_integrated, ships_ptx, code_of, typical_sms, .. } =
        a.spec();
    let own =
        Spec { architecture, support, is_integrated, ships_ptx, code_of, typical_sms, ..*b.spec() };
    a.vendor() == b.vendor() && *a.spec() == own
}

#[test]
fn cards_that_share_code_have_the_same_kernels() {
    let sharers =
        Vec::from_iter(Architecture::all().filter_map(|it| Some((it, it.spec().code_of?))));
    assert!(!sharers.is_empty());
    for (later, earlier) in sharers {
        assert_eq!(catalogue(later), catalogue(earlier));
        assert_eq!(later.spec().ships_ptx, earlier.spec().ships_ptx);
    }
}

/// The cards that no release has code for are named nowhere but in their rows.
#[test]
fn a_row_alone_gives_a_card_the_kernels_and_plans_of_its_family() {
    let newcomers: Vec<_> =
        Architecture::all().filter(|it| !Architecture::RELEASED.contains(it)).collect();
    assert!(!newcomers.is_empty());
    for (turn, &newcomer) in newcomers.iter().enumerate() {
        // The first of RDNA 3's cards has defaults of its own.
        let mut released = Architecture::RELEASED.into_iter();
        let relative = released.rfind(|&it| is_same_family(it, newcomer)).unwrap();
        assert_eq!(catalogue(newcomer), catalogue(relative), "{newcomer} and {relative}");

        let caps = Caps::typical(newcomer);
        let relative = Caps { sms: caps.sms, ..Caps::typical(relative) };
        let matrix = Matrix { depth: 4096, rows: 14336 };
        for &format in QUANTIZED.iter().chain(FLOATS) {
            for routing in [None, Some(Routing { used: 8, experts: 128 })] {
                for tokens in [1, 4, 8, 32, 512] {
                    let op = Key { gated: false, routing, matrix, format }.at(tokens);
                    assert_eq!(plan(&op, &caps), plan(&op, &relative), "on {newcomer}");
                }
            }
        }
        let format = QUANTIZED[turn % QUANTIZED.len()];
        let op = Key { gated: false, routing: None, matrix, format }.at(4);
        assert_eq!(candidates(&op, &caps), candidates(&op, &relative), "on {newcomer}");
    }
}
