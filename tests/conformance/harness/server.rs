//! llama-server with the tiny model, on a socket in a temporary folder.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::daemon::{Daemon, PATIENCE};
use super::{Counters, tiny};

/// How far rounding may move the gap between two logits: seven times its RMS. Their spread is 3.
const TOLERANCE: f64 = 0.5;

pub struct Server {
    daemon: Daemon,
    socket: PathBuf,
    _folder: TempDir,
}

impl Server {
    pub fn start(command: &mut Command) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let socket = folder.path().join("server.sock");
        command.arg("-m").arg(tiny::model()?).arg("--host").arg(&socket);
        command.args(["-c", "1024", "-t", "1"]);
        let daemon = Daemon::start(command, |_| request(&socket, "GET /health", "").is_ok())?;
        Ok(Self { daemon, socket, _folder: folder })
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        request(&self.socket, &format!("POST {path}"), &body.to_string())
            .with_context(|| self.daemon.log())
    }

    /// The answer to a greedy completion, with `options` added to the request.
    pub fn complete(&self, prompt: &[i32], mut options: Value) -> Result<Value> {
        let defaults = [
            ("prompt", json!(prompt)),
            ("n_predict", json!(tiny::GENERATED_TOKENS)),
            ("temperature", json!(0)),
            ("return_tokens", json!(true)),
        ];
        for (name, value) in defaults {
            options.as_object_mut().context("options are an object")?.entry(name).or_insert(value);
        }
        self.post("/completion", &options)
    }

    /// Whether, by this server, each token of `answer` is among the `rank` likeliest to follow
    /// those before it. Unlike a comparison of texts, this is not upset by a near tie.
    pub fn agrees(&self, prompt: &[i32], answer: &Value, rank: usize) -> Result<bool> {
        let tokens: Vec<i32> = serde_json::from_value(answer["tokens"].clone())?;
        ensure!(tokens.len() >= tiny::GENERATED_TOKENS, "too few tokens: {answer}");
        for (index, token) in tokens.iter().enumerate() {
            let options = json!({"n_predict": 1, "n_probs": 20});
            let next = self.complete(&[prompt, &tokens[..index]].concat(), options)?;
            let likeliest = next["completion_probabilities"][0]["top_logprobs"].as_array();
            let likeliest = likeliest.with_context(|| format!("no probabilities in {next}"))?;
            let score = |entry: &Value| entry["logprob"].as_f64().unwrap_or(f64::NAN);
            let bar = score(&likeliest[rank - 1]) - TOLERANCE;
            if !likeliest.iter().any(|entry| entry["id"] == *token && score(entry) >= bar) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Stops it, and checks that our kernels did its matmuls without a complaint.
    pub fn finish(self) -> Result<Counters> {
        let printed = self.daemon.stop()?;
        let counters = Counters::read(&printed)?;
        ensure!(
            printed.status.success()
                && counters.of("ours", "MUL_MAT") > 0
                && counters.of("refused", "MUL_MAT") == 0
                && !printed.complains(),
            "{printed}"
        );
        Ok(counters)
    }
}

fn request(socket: &Path, line: &str, body: &str) -> Result<Value> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let head = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    write!(stream, "{line} HTTP/1.1\r\nConnection: close\r\n{head}\r\n\r\n{body}")?;
    let response = io::read_to_string(stream)?;
    let parts =
        response.split_once("\r\n\r\n").filter(|(head, _)| head.starts_with("HTTP/1.1 200"));
    Ok(serde_json::from_str(parts.with_context(|| format!("{line}: {response}"))?.1)?)
}
