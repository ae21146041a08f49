//! A child process that owns a device, so that a kernel which crashes or hangs costs one answer.
//!
//! It first writes a greeting, and then an answer to each request on its standard input. Every
//! message is one line of JSON, and all that the child writes are `Result`s.

use std::io::{BufRead, BufReader, Write, stdin, stdout};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::target::Target;

/// Starting a driver can take far longer than any case.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a worker may take to shut down and print its last log lines.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const EXIT_POLL: Duration = Duration::from_millis(2);

/// The parent's end.
pub struct Worker {
    child: Child,
    lines: Receiver<String>,
}

/// This program's hidden `subcommand`, for `target`.
pub fn command(subcommand: &str, target: &Target) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(subcommand).arg("--host").arg(&target.host);
    for plugin in &target.plugins {
        command.arg("--plugin").arg(plugin);
    }
    if let Some(device) = &target.device {
        command.arg("--device").arg(device);
    }
    // Only --plugin loads a plugin.
    command.env_remove("GGML_BACKEND_PATH");
    // Otherwise an abort in ggml attaches a debugger, which prints to standard output.
    command.env("GGML_NO_BACKTRACE", "1");
    // A worker in the middle of a long measurement would outlive a parent that is killed.
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command)
}

impl Worker {
    /// Starts a [`command`], and returns its greeting too.
    pub fn start<T: DeserializeOwned>(command: &mut Command) -> Result<(Self, T)> {
        let mut child = command.spawn().context("cannot start a worker process")?;
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, lines) = channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut worker = Self { child, lines };
        let greeting = worker.receive(START_TIMEOUT)?;
        Ok((worker, greeting))
    }

    /// After an error the driver may fail every later call, so the worker should be replaced.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        let line = serde_json::to_string(request)? + "\n";
        let input = self.child.stdin.as_mut().expect("stdin is piped");
        input.write_all(line.as_bytes()).map_err(|cause| anyhow!("the worker is gone: {cause}"))?;
        self.receive(timeout)
    }

    fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T> {
        match self.lines.recv_timeout(timeout) {
            Ok(line) => serde_json::from_str::<Result<T, String>>(&line)
                .with_context(|| format!("the worker printed `{line}`"))?
                .map_err(Error::msg),
            Err(RecvTimeoutError::Disconnected) => {
                let status = self.await_exit().map_or("still exiting".into(), |it| it.to_string());
                bail!("crashed ({status}); `ggml-rs doctor` checks the card and the host")
            }
            Err(RecvTimeoutError::Timeout) => {
                self.child.kill()?;
                bail!("no result after {} s; --timeout allows more", timeout.as_secs())
            }
        }
    }

    /// `None` if it takes too long. A process that waits in the driver of a hung card outlasts any
    /// signal.
    fn await_exit(&mut self) -> Option<ExitStatus> {
        let began = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if began.elapsed() < EXIT_TIMEOUT => thread::sleep(EXIT_POLL),
                status => return status.ok().flatten(),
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
        self.await_exit();
    }
}

/// The child's end: the next request, or `None` when it should exit.
pub fn request<T: DeserializeOwned>() -> Result<Option<T>> {
    stdin().lines().next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
}

/// The child's end: sends a greeting or an answer.
pub fn answer<T: Serialize>(answer: Result<T>) -> Result<()> {
    let answer = answer.map_err(|error| format!("{error:#}"));
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&answer)?)?)
}
