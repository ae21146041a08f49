//! Every kernel, run through each vendor's binding with no host in between.
//!
//! A process has one driver and one card, chosen by its environment as it starts. So for each test
//! and card this program runs itself again.

mod attention;
mod copy;
mod driver;
mod elementwise;
mod few_matmul;
mod formats;
mod gpu;
mod grouped_matmul;
mod heads;
mod matmul;
mod matmul_cases;
mod norm;
mod normed_sum;
mod rope;
mod routing;
mod sycl;
mod top_k;
mod values;

use std::env;
use std::process::{Command, ExitCode};

use ggml_rs_tests::{Card, succeed};
use libtest_mimic::{Arguments, Trial};

/// Tells a child which test to run.
const CHILD_VARIABLE: &str = "GGML_RS_TEST_CHILD";

/// A function that checks the card of its process.
pub struct KernelTest {
    name: &'static str,
    body: fn(),
    suits: fn(Card) -> bool,
}

const TESTS: &[&[KernelTest]] = &[
    attention::TESTS,
    matmul::TESTS,
    grouped_matmul::TESTS,
    few_matmul::TESTS,
    top_k::TESTS,
    formats::TESTS,
    elementwise::TESTS,
    copy::TESTS,
    rope::TESTS,
    norm::TESTS,
    routing::TESTS,
    heads::TESTS,
    normed_sum::TESTS,
    driver::TESTS,
];

/// Lists a module's `TESTS`, which are for every card, or for those that a filter accepts.
macro_rules! on_cards {
    ($suits:expr => $($body:ident),+ $(,)?) => {
        pub const TESTS: &[$crate::KernelTest] = &[$($crate::KernelTest {
            name: concat!(module_path!(), "::", stringify!($body)),
            body: $body,
            suits: $suits,
        }),+];
    };
    ($($body:ident),+ $(,)?) => { $crate::on_cards!(|_| true => $($body),+); };
}
pub(crate) use on_cards;

fn trial(test: &'static KernelTest, card: Card) -> Trial {
    Trial::test(format!("{}::{card}", test.name.trim_start_matches("kernels::")), move || {
        let mut command = Command::new(env::current_exe()?);
        card.prepare(&mut command)?;
        succeed(command.env(CHILD_VARIABLE, test.name))?;
        Ok(())
    })
}

fn main() -> ExitCode {
    let tests = TESTS.iter().copied().flatten().map(|test| (test, Card::all().to_vec()));
    let mut tests = sycl::TESTS.iter().map(|test| (test, Card::sycl())).chain(tests);
    if let Ok(name) = env::var(CHILD_VARIABLE) {
        (tests.find(|(test, _)| test.name == name).expect("a test of that name").0.body)();
        return ExitCode::SUCCESS;
    }
    let trials = tests.flat_map(|(test, cards)| {
        cards.into_iter().filter(|&card| (test.suits)(card)).map(move |card| trial(test, card))
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
