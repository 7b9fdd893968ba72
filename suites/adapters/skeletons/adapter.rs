//! Wraps an MCP client library for grantlab. Fill in `login` and `call`. Log to stderr, since stdout is the protocol.

use std::io;

use serde_json::{Value, json};

struct MyClient {
    url: String,
    /// Keep tokens here: every process of a case is given the same directory.
    store: String,
}

enum Failure {
    /// A person must log in before the call can work.
    NeedsLogin(String),
    Other(String),
}

impl MyClient {
    /// Make an authorization URL, get `redirect = browse(url)`, and redeem the code in it.
    fn login(&mut self, _browse: impl FnOnce(&str) -> String) -> Result<(), Failure> {
        Err(Failure::Other(format!("fill in `login` in main.rs, to log in at {}", self.url)))
    }

    /// Call the tool with the stored tokens, refreshing them if need be. Never start a login.
    fn call(&mut self, _tool: &str) -> Result<(), Failure> {
        Err(Failure::NeedsLogin(format!("fill in `call` in main.rs, to use the tokens in {}", self.store)))
    }
}

fn main() {
    // `reusable` lets one process serve case after case. Drop it if the library keeps global state.
    println!("{}", json!({"event": "hello", "protocol": 1, "name": "my-client", "features": ["reusable"]}));
    let mut client = None;
    while let Some(request) = receive() {
        let text = |member: &str| request[member].as_str().unwrap_or_default().to_owned();
        let result = match (text("op").as_str(), &mut client) {
            ("open", client) => {
                *client = Some(MyClient { url: text("url"), store: text("store") });
                Ok(())
            }
            ("login", Some(client)) => client.login(browse),
            ("call", Some(client)) => client.call(&text("tool")),
            _ => continue,
        };
        let answer = match result {
            Ok(()) => json!({"event": "ok"}),
            Err(Failure::NeedsLogin(message)) => json!({"event": "needs_login", "message": message}),
            Err(Failure::Other(message)) => json!({"event": "error", "message": message}),
        };
        println!("{answer}");
    }
}

fn browse(url: &str) -> String {
    println!("{}", json!({"event": "authorize", "url": url}));
    receive().and_then(|callback| Some(callback["url"].as_str()?.to_owned())).unwrap_or_default()
}

fn receive() -> Option<Value> {
    serde_json::from_str(&io::stdin().lines().next()?.ok()?).ok()
}
