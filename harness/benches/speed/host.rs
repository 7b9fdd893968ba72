//! Talks to a long-lived client in lines of JSON.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::process::{Process, command};

pub struct Host {
    pub process: Process,
    output: BufReader<ChildStdout>,
    id: u64,
}

impl Host {
    pub fn start(line: &str, home: &Path) -> Result<Self> {
        let mut process = Process::start(command(line, home).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let output = BufReader::with_capacity(1 << 16, process.0.stdout.take().context("no stdout")?);
        Ok(Self { process, output, id: 0 })
    }

    /// Starts an MCP proxy and shakes hands with it.
    pub fn of_proxy(line: &str, home: &Path) -> Result<Self> {
        let mut host = Self::start(line, home)?;
        let own = json!({"name": "bench", "version": "1"});
        host.ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": own}))?;
        host.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        Ok(host)
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        self.request(method, params)?;
        self.result()
    }

    pub fn request(&mut self, method: &str, params: Value) -> Result<()> {
        self.id += 1;
        self.send(json!({"jsonrpc": "2.0", "id": self.id, "method": method, "params": params}))
    }

    /// The result of the latest request.
    pub fn result(&mut self) -> Result<Value> {
        loop {
            let mut message = self.receive()?;
            if message["id"] == self.id && message["method"].is_null() {
                ensure!(message["result"].is_object() && message["result"]["isError"] != true, "it said {message}");
                return Ok(message["result"].take());
            }
        }
    }

    pub fn send(&mut self, message: Value) -> Result<()> {
        Ok(self.process.0.stdin.as_mut().context("no stdin")?.write_all(format!("{message}\n").as_bytes())?)
    }

    pub fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the client has exited");
        Ok(serde_json::from_str(&line)?)
    }

    /// The length of the next line, which is not parsed.
    pub fn skip(&mut self) -> io::Result<usize> {
        self.output.skip_until(b'\n')
    }
}
