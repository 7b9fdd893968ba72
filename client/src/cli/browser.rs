//! Opens the user's browser, if there is a user and a screen.

use std::env;
use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

/// Says whether a browser was started. The URL is one argument, and no shell sees it.
pub(super) fn open(url: &str) -> bool {
    let is_attended = io::stdin().is_terminal() || io::stderr().is_terminal();
    // Editors set BROWSER in remote shells to a helper that opens the page on the user's own machine.
    let chosen = env::var("BROWSER").ok().and_then(|command| shlex::split(&command)).filter(|words| !words.is_empty());
    let Some(words) = chosen.or_else(usual_opener).filter(|_| is_attended) else { return false };
    let arguments = words[1..].iter().filter(|word| *word != "%s");
    let mut command = Command::new(&words[0]);
    // Or Ctrl-C would close a browser that this started.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command.args(arguments).arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
}

/// The `ssh` command that brings a loopback port of this machine to the user's.
pub(super) fn tunnel(port: u16) -> String {
    let user = env::var("USER").unwrap_or_else(|_| "USER".to_owned());
    // The client's address and port, then the server's.
    let connection = env::var("SSH_CONNECTION").unwrap_or_default();
    let (host, ssh_port) = match connection.split(' ').collect::<Vec<_>>()[..] {
        [_, _, host, "22"] => (host, String::new()),
        [_, _, host, ssh_port] => (host, format!("-p {ssh_port} ")),
        _ => ("THIS_HOST", String::new()),
    };
    format!("ssh -N -L {port}:127.0.0.1:{port} {ssh_port}{user}@{host}")
}

fn usual_opener() -> Option<Vec<String>> {
    let is_set = |name: &str| env::var_os(name).is_some_and(|value| !value.is_empty());
    let words: &[&str] = match env::consts::OS {
        _ if is_set("SSH_CONNECTION") || is_set("SSH_TTY") => return None,
        "macos" => &["open"],
        "windows" => &["rundll32", "url.dll,FileProtocolHandler"],
        _ if is_set("DISPLAY") || is_set("WAYLAND_DISPLAY") => &["xdg-open"],
        _ => return None,
    };
    Some(words.iter().map(|word| (*word).to_owned()).collect())
}
