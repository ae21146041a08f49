//! One side of the comparison, seen from the parent: a worker that is replaced when it fails.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use ggml_rs_client::case::Case;
use serde::de::DeserializeOwned;

use super::measure::Outcome;
use super::worker::{Greeting, Identity, Options};

/// Starting a driver can take far longer than any case.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a worker may take to shut down and print its last log lines.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Side {
    options: Options,
    timeout: Duration,
    identity: Identity,
    worker: Option<Worker>,
}

impl Side {
    pub fn start(options: Options, timeout: Duration) -> Result<Self> {
        let (worker, identity) = Worker::start(&options)?;
        Ok(Self { options, timeout, identity, worker: Some(worker) })
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn measure(&mut self, case: Case) -> Outcome {
        self.try_measure(case).unwrap_or_else(Outcome::failed)
    }

    fn try_measure(&mut self, case: Case) -> Result<Outcome> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => Worker::start(&self.options)?.0,
        };
        worker.send(case)?;
        let outcome: Outcome = worker.receive(self.timeout)?;
        // After a fault the driver may fail every later call, so that worker is not used again.
        self.worker = outcome.fault().is_none().then_some(worker);
        Ok(outcome)
    }
}

struct Worker {
    child: Child,
    lines: Receiver<String>,
}

impl Worker {
    fn start(options: &Options) -> Result<(Self, Identity)> {
        let mut child = command(options)?.spawn().context("cannot start a worker process")?;
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut worker = Self { child, lines };
        let identity = worker.receive::<Greeting>(START_TIMEOUT)?.map_err(Error::msg)?;
        Ok((worker, identity))
    }

    fn send(&mut self, case: Case) -> Result<()> {
        writeln!(self.child.stdin.as_ref().expect("stdin is piped"), "{case}")
            .context("the worker is gone")
    }

    fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T> {
        match self.lines.recv_timeout(timeout) {
            Ok(line) => {
                serde_json::from_str(&line).with_context(|| format!("the worker printed `{line}`"))
            }
            Err(RecvTimeoutError::Disconnected) => bail!("crashed ({})", self.child.wait()?),
            Err(RecvTimeoutError::Timeout) => {
                self.child.kill()?;
                bail!("no result after {} s", timeout.as_secs())
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // The end of its input tells the worker to exit, which in turn ends its output.
        drop(self.child.stdin.take());
        _ = self.lines.recv_timeout(EXIT_TIMEOUT);
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn command(options: &Options) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("bench-worker").arg("--host").arg(&options.host);
    if let Some(plugin) = &options.plugin {
        command.arg("--plugin").arg(plugin);
    }
    if let Some(device) = &options.device {
        command.arg("--device").arg(device);
    }
    // Only --plugin loads a plugin, so the stock side has none, and ours never hands work to stock.
    command.env_remove("GGML_BACKEND_PATH").env("GGML_RS_DELEGATE", "never");
    // Otherwise an abort in ggml attaches a debugger, which prints to standard output.
    command.env("GGML_NO_BACKTRACE", "1");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command)
}
