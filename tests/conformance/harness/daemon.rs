//! A server that a test starts, and that ends with the test.

use std::fs;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tempfile::NamedTempFile;

use super::Printed;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(600);

pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    /// Starts `command`, and waits until it `is_ready`.
    pub fn start(command: &mut Command, is_ready: impl Fn(&Self) -> bool) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let child = command.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
        let (mut daemon, start) = (Self { child: child.spawn()?, log }, Instant::now());
        while !is_ready(&daemon) {
            if let Some(status) = daemon.child.try_wait()? {
                bail!("the server ended ({status}): {}", daemon.log());
            }
            ensure!(start.elapsed() < PATIENCE, "the server hangs: {}", daemon.log());
            thread::sleep(Duration::from_millis(20));
        }
        Ok(daemon)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Asks it to stop, and waits for that.
    pub fn stop(mut self) -> Result<Printed> {
        // SAFETY: the process is our child and has not been waited for, so the id is still its own.
        unsafe { libc::kill(self.id().cast_signed(), libc::SIGTERM) };
        let status = self.child.wait()?;
        Ok(Printed { status, stdout: String::new(), stderr: self.log() })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
