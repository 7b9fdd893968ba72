//! An MCP server on loopback whose every byte a test can choose.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use serde_json::{Value, json};

use crate::user::PATIENCE;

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
    pub text: String,
    /// The order in which its connection was accepted.
    pub connection: usize,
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
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                let (script, record) = (script.clone(), record.clone());
                thread::spawn(move || {
                    let request = read_request(&socket, connection)?;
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
        let mut seen = std::iter::from_fn(|| self.seen.recv_timeout(PATIENCE).ok());
        seen.find(|request| request.method == method).unwrap_or_else(|| panic!("no {method} came"))
    }

    /// How many requests with this method came since the last look.
    pub fn count(&self, method: &str) -> usize {
        self.seen().iter().filter(|request| request.method == method).count()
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

    /// A JSON-RPC error with this id.
    pub fn fail(self, status: u16, id: Value, words: &str) -> io::Result<()> {
        let error = json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32000, "message": words } });
        self.reply(&format!("{status} No"), error)
    }

    pub fn id(&self) -> Value {
        self.request.body["id"].clone()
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

fn read_request(socket: &TcpStream, connection: usize) -> io::Result<Request> {
    let mut reader = BufReader::new(socket);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let start: Vec<_> = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').collect();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let text = String::from_utf8_lossy(&body).into_owned();
    let body: Value = serde_json::from_str(&text).unwrap_or_default();
    Ok(Request {
        method: body["method"].as_str().unwrap_or(start[0]).to_owned(),
        path: start[1].to_owned(),
        headers,
        body,
        text,
        connection,
    })
}
