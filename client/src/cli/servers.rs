//! `add`, `remove`, `enable`, `disable` and `list`.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use mcp_grant::{Auth, Home, Logout, Status, printable};

use super::{Exit, print, print_json, tell};

pub(super) fn add(home: &Home, name: &str, url: &str, headers: &[String], no_auth: bool) -> anyhow::Result<Exit> {
    let header =
        |line: &String| line.split_once(':').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    let headers: Vec<_> =
        headers.iter().map(header).collect::<Option<_>>().context("write --header as 'NAME: VALUE'")?;
    let auth = match headers.iter().any(|(key, _)| key.eq_ignore_ascii_case("authorization")) {
        true => Auth::Unstated,
        false if no_auth => Auth::None,
        false => Auth::OAuth,
    };
    if !home.add(name, url, auth, &headers)? {
        return print(printable(&format!("{name} is there already, and was left as it is.")));
    }
    match home.server(name) {
        Ok(server) => {
            let next = server.command(if auth == Auth::OAuth { "login" } else { "test" });
            print(printable(&format!("Added {name}. Next, run: {next}")))
        }
        Err(error) => print(printable(&format!("Added {name}, but it cannot be used yet: {error}"))),
    }
}

pub(super) async fn remove(home: &Home, name: &str) -> anyhow::Result<Exit> {
    if let Logout::NotRevoked(error) = home.remove(name).await? {
        tracing::warn!("no grant was revoked: {error}");
    }
    print(printable(&format!("Removed {name}.")))
}

pub(super) fn set_enabled(home: &Home, name: &str, enabled: bool) -> anyhow::Result<Exit> {
    home.set_enabled(name, enabled)?;
    print(printable(&format!("{} {name}.", if enabled { "Enabled" } else { "Disabled" })))
}

pub(super) fn list(home: &Home, json: bool) -> anyhow::Result<Exit> {
    let statuses = home.statuses()?;
    if json {
        return print_json(&statuses);
    }
    if statuses.is_empty() {
        tell(format!("No servers in {}. Add one with: mcp-grant add NAME URL", home.dir().display()));
        return Ok(Exit::Done);
    }
    let heading = ["NAME", "STATE", "EXPIRES", "ISSUER", "URL"].map(str::to_owned);
    let rows: Vec<_> = [heading].into_iter().chain(statuses.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let widths: [usize; 5] = std::array::from_fn(width);
    let line = |row: &[String; 5]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    print(rows.iter().map(line).collect::<Vec<_>>().join("\n"))?;
    statuses.iter().filter_map(|status| status.problem.as_ref()).for_each(tell);
    Ok(Exit::Done)
}

fn row(status: &Status) -> [String; 5] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let expiry = or_dash(status.expires_at.map(relative));
    [
        printable(&status.name),
        status.state.to_string(),
        expiry,
        or_dash(status.issuer.clone()),
        or_dash(status.url.clone()),
    ]
}

fn relative(time: i64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    let span = match time.abs_diff(now) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    };
    if time > now { format!("in {span}") } else { format!("{span} ago") }
}
