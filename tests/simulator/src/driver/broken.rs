//! Kernels that are broken on purpose, as `GGML_RS_SIMULATOR_BROKEN=idle:rs_fill,hang:rs_band` asks.

use std::str::FromStr;
use std::{process, thread};

/// What a broken kernel does in place of its work.
#[derive(Clone, Copy)]
pub(super) enum Defect {
    Idle,
    Crash,
    Hang,
}

impl Defect {
    pub(super) fn strike(self) {
        match self {
            Self::Idle => {}
            Self::Crash => process::abort(),
            Self::Hang => loop {
                thread::park();
            },
        }
    }
}

/// Each defect, with the start of the symbols that have it.
#[derive(Default)]
pub(super) struct Broken(Vec<(Defect, String)>);

impl Broken {
    pub(super) fn defect(&self, symbol: &str) -> Option<Defect> {
        self.0.iter().find(|(_, start)| symbol.starts_with(start)).map(|(defect, _)| *defect)
    }
}

impl FromStr for Broken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |item: &str| match item.trim().split_once(':')? {
            ("idle", symbol) => Some((Defect::Idle, symbol.into())),
            ("crash", symbol) => Some((Defect::Crash, symbol.into())),
            ("hang", symbol) => Some((Defect::Hang, symbol.into())),
            _ => None,
        };
        let list = text.split(',').map(parse).collect::<Option<_>>();
        list.map(Self).ok_or("it takes idle, crash or hang, a colon and the start of a symbol")
    }
}
