//! An MCP server on loopback whose every byte a test can choose.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use serde_json::{Value, json};

pub struct Stub {
    pub url: String,
    seen: mpsc::Receiver<Request>,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The JSON-RPC method if there is one, and otherwise the HTTP method.
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
}

/// One request and its connection, which closes when this is dropped.
pub struct Exchange {
    pub request: Request,
    pub socket: TcpStream,
}

impl Stub {
    pub fn start(script: impl Fn(Exchange) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let (script, (record, seen)) = (Arc::new(script), mpsc::channel());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (script, record) = (script.clone(), record.clone());
                thread::spawn(move || {
                    let request = read_request(&socket)?;
                    let _ = record.send(request.clone());
                    script(Exchange { request, socket })
                });
            }
        });
        Self { url, seen }
    }

    /// The requests since the last look.
    pub fn seen(&self) -> Vec<Request> {
        self.seen.try_iter().collect()
    }

    pub fn await_request(&self, method: &str) -> Request {
        self.seen.iter().find(|request| request.method == method).unwrap()
    }
}

impl Exchange {
    pub fn is(&self, method: &str) -> bool {
        self.request.method == method
    }

    /// What a plain server would do.
    pub fn serve_plainly(self) -> io::Result<()> {
        match self.request.method.as_str() {
            "initialize" => self.answer(json!({ "protocolVersion": "2025-11-25", "serverInfo": { "name": "stub" } })),
            "GET" | "DELETE" => self.reply("405 No", ""),
            _ if self.request.body.get("id").is_none() || self.is("POST") => self.reply("202 Accepted", ""),
            _ => self.answer(json!({ "tools": [] })),
        }
    }

    pub fn answer(self, result: Value) -> io::Result<()> {
        let body = self.success(result);
        self.reply("200 OK\r\ncontent-type: application/json\r\nmcp-session-id: s1", body)
    }

    pub fn success(&self, result: Value) -> Value {
        json!({ "jsonrpc": "2.0", "id": self.request.body["id"], "result": result })
    }

    /// `head` is the status, and any header lines.
    pub fn reply(mut self, head: &str, body: impl ToString) -> io::Result<()> {
        let body = body.to_string();
        self.begin(&format!("{head}\r\ncontent-length: {}", body.len()))?;
        self.socket.write_all(body.as_bytes())
    }

    pub fn begin(&mut self, head: &str) -> io::Result<()> {
        self.socket.write_all(format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n").as_bytes())
    }

    pub fn begin_events(&mut self) -> io::Result<()> {
        self.begin("200 OK\r\ncontent-type: text/event-stream")
    }

    pub fn event(&mut self, message: &Value) -> io::Result<()> {
        self.socket.write_all(format!("data: {message}\n\n").as_bytes())
    }

    /// Returns when the client has closed the connection.
    pub fn stall(mut self) -> io::Result<()> {
        self.socket.read(&mut [0]).map(drop)
    }
}

fn read_request(socket: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(socket);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let start: Vec<_> = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').collect();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    Ok(Request {
        method: body["method"].as_str().unwrap_or(start[0]).to_owned(),
        path: start[1].to_owned(),
        headers,
        body,
    })
}
