//! Puts the specimen behind a socket, as a daemon or as a replica of a service, and calls it from an adapter.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use clap::Parser;
use serde_json::{Value, json};

#[derive(Parser)]
struct Arguments {
    /// Where the replicas, or the daemon, listen.
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,
    /// Listen on this port, and give each connection to a specimen.
    #[arg(long)]
    listen: Option<u16>,
    /// Turn to the daemon on this port, and start it if it is not there. Without it, turn to a replica.
    #[arg(long)]
    daemon: Option<u16>,
    /// The specimen's command.
    #[arg(last = true)]
    specimen: Vec<String>,
}

fn main() -> io::Result<()> {
    let arguments = Arguments::parse();
    match arguments.listen {
        Some(port) => serve(&TcpListener::bind((arguments.host, port))?, &arguments.specimen),
        None => relay(&arguments),
    }
}

fn serve(listener: &TcpListener, specimen: &[String]) -> io::Result<()> {
    loop {
        let socket = OwnedFd::from(listener.accept()?.0);
        let mut child =
            Command::new(&specimen[0]).args(&specimen[1..]).stdin(socket.try_clone()?).stdout(socket).spawn()?;
        thread::spawn(move || child.wait());
    }
}

/// Each operation gets a connection of its own, so that none is lost with a replica that was killed earlier.
fn relay(arguments: &Arguments) -> io::Result<()> {
    println!("{}", json!({"event": "hello", "protocol": 1, "name": "hosted specimen", "features": ["logout"]}));
    let (mut open, mut latest) = (Value::Null, None::<TcpStream>);
    for line in io::stdin().lines() {
        let message: Value = serde_json::from_str(&line?)?;
        let sent = match message["op"].as_str() {
            Some("open") => {
                open = message;
                writeln!(io::stdout(), "{}", json!({"event": "ok"}))
            }
            Some("callback") => latest.iter().try_for_each(|mut socket| writeln!(socket, "{message}")),
            _ => connect(arguments, &open).and_then(|socket| {
                latest = Some(socket.try_clone()?);
                let messages = format!("{open}\n{message}\n");
                thread::spawn(move || println!("{}", converse(&socket, &messages).unwrap_or_else(failure)));
                Ok(())
            }),
        };
        sent.unwrap_or_else(|error| println!("{}", failure(error)));
    }
    Ok(())
}

/// Passes on the events of one operation, and returns its answer.
fn converse(mut socket: &TcpStream, messages: &str) -> io::Result<Value> {
    socket.write_all(messages.as_bytes())?;
    // The first two lines are its `hello` and its answer to `open`.
    for line in BufReader::new(socket).lines().skip(2).take_while(Result::is_ok) {
        let event: Value = serde_json::from_str(&line?)?;
        if event["event"] != "authorize" {
            return socket.shutdown(std::net::Shutdown::Write).map(|()| event);
        }
        println!("{event}");
    }
    Err(io::Error::other("the specimen has gone"))
}

fn connect(arguments: &Arguments, open: &Value) -> io::Result<TcpStream> {
    let Some(port) = arguments.daemon else {
        return TcpStream::connect((arguments.host, serde_json::from_value(open["replica_port"].clone())?));
    };
    TcpStream::connect((arguments.host, port)).or_else(|_| {
        let mut daemon = Command::new(std::env::current_exe()?);
        daemon.args(["--listen", &port.to_string(), "--"]).args(&arguments.specimen).process_group(0);
        daemon.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        loop {
            match TcpStream::connect((arguments.host, port)) {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    thread::sleep(Duration::from_millis(2))
                }
                connected => return connected,
            }
        }
    })
}

fn failure(error: io::Error) -> Value {
    json!({"event": "error", "message": error.to_string()})
}
