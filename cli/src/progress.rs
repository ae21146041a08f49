//! Progress on standard error: a bar on a terminal, and elsewhere a line for each step.

use std::fmt::Arguments;
use std::io::{Write, stderr};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const STYLE: &str = "{elapsed:>3} [{bar:24}] {wide_msg}";
const TICK: Duration = Duration::from_millis(500);

pub struct Progress {
    bar: ProgressBar,
    begun: u64,
    steps: u64,
}

impl Progress {
    /// For about this many steps.
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template(STYLE).expect("the template is valid");
        let bar = ProgressBar::new(steps as u64).with_style(style.progress_chars("=> "));
        let bar = bar.with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(TICK);
        Self { bar, begun: 0, steps: steps as u64 }
    }

    /// Says what is begun now.
    pub fn step(&mut self, work: Arguments) {
        self.bar.set_position(self.begun);
        self.bar.set_message(work.to_string());
        self.begun += 1;
        if self.bar.is_hidden() {
            // That nobody reads it is no reason to stop measuring.
            _ = writeln!(stderr(), "[{}/{}] {work}", self.begun, self.steps.max(self.begun));
        }
    }
}
