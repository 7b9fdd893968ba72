//! `add`, `remove`, `enable`, `disable` and `list`.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use mcp_grant::{Auth, Home, Logout, Status, printable};

use super::args::split_each;
use super::{Exit, print, print_json, tell};

type Setting = (String, String);

pub(super) fn add(
    home: &Home,
    name: &str,
    url: &str,
    headers: &[String],
    no_auth: bool,
    settings: &[Setting],
) -> anyhow::Result<Exit> {
    let headers = split_each(headers, ':').context("write --header as 'NAME: VALUE'")?;
    let mut initial: Vec<_> = headers.into_iter().map(|(key, value)| (format!("headers.{key}"), value)).collect();
    if !initial.iter().chain(settings).any(|(key, _)| key.eq_ignore_ascii_case("headers.authorization")) {
        initial.insert(0, auth(if no_auth { "none" } else { "oauth" }));
    }
    let done = match configure(home, name, Some(url), &initial, settings)? {
        Some(done) => done,
        None => return print(printable(&format!("{name} is there already, and was left as it is."))),
    };
    match home.server(name) {
        Ok(server) => {
            let next = server.command(if server.settings().auth == Auth::OAuth { "login" } else { "test" });
            print(printable(&format!("{done} {name}. Next, run: {next}")))
        }
        Err(error) => print(printable(&format!("{done} {name}, but it cannot be used yet: {error}"))),
    }
}

/// Writes the settings into the server's entry. With a URL a new server is added, and gets the initial ones too.
/// Returns the word for what was done, if anything was.
pub(super) fn configure(
    home: &Home,
    name: &str,
    url: Option<&str>,
    initial: &[Setting],
    settings: &[Setting],
) -> anyhow::Result<Option<&'static str>> {
    if let Some(url) = url
        && home.add_with(name, url, &[initial, settings].concat())?
    {
        return Ok(Some("Added"));
    }
    Ok((!settings.is_empty() && home.set(name, settings)?).then_some("Changed"))
}

pub(super) fn auth(value: &str) -> Setting {
    ("auth".to_owned(), value.to_owned())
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
