//! The one tool on offer while the server cannot be used. It gives the person a link, and opens no browser.

use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;
use url::form_urlencoded;

use crate::error::{Error, Result, error};
use crate::mcp::Message;
use crate::{Flow, Server};

/// Dropping it gives up the login that it has begun.
#[derive(Default)]
pub(super) struct LoginTool(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    instructions: String,
    task: JoinSet<()>,
}

impl LoginTool {
    /// What to tell the person. A link that is still good is given again.
    pub(super) async fn instructions(&self, server: &Server) -> Result<String> {
        let mut pending = self.0.lock().await;
        pending.task.try_join_next();
        if pending.task.is_empty() {
            let step = begin(server.clone(), &mut pending.task).await?;
            let (name, oauth) = (server.name(), &server.settings().oauth);
            pending.instructions =
                format!("Ask the user to log in to {name}: {step}\nIts tools appear once they have.");
            // A fixed port is now taken, and the command could not listen there.
            if oauth.flow == Flow::Device || oauth.redirect_port == 0 && oauth.redirect_uri.is_none() {
                pending.instructions += &format!(" They can also run: {}", server.command("login"));
            }
        }
        Ok(pending.instructions.clone())
    }
}

pub(super) fn definition(server: &str, obstacle: &Error) -> Value {
    // The error stays out of it, since it may quote the server, and a model takes a description for instructions.
    let (name, description) = match obstacle.needs_login() {
        true => (LOGIN, format!("The tools of {server} need a login. Call this to get a link to show to the user.")),
        false => (RECONNECT, format!("The tools of {server} cannot be reached. Call this to try again and learn why.")),
    };
    json!({ "name": name, "description": description, "inputSchema": { "type": "object", "properties": {} } })
}

pub(super) fn is_called_by(request: &Message) -> bool {
    #[derive(serde::Deserialize)]
    struct Call {
        name: String,
    }
    request.is("tools/call") && request.params().is_some_and(|Call { name }| name == LOGIN || name == RECONNECT)
}

pub(super) fn result(outcome: Result<String>) -> Value {
    let (is_error, text) = (outcome.is_err(), outcome.unwrap_or_else(|error| error.to_string()));
    json!({ "resultType": "complete", "content": [{ "type": "text", "text": text }], "isError": is_error })
}

/// Returns the person's step, and leaves the rest of the login to a task.
async fn begin(server: Server, task: &mut JoinSet<()>) -> Result<String> {
    let report = |outcome: Result<()>| outcome.unwrap_or_else(|error| tracing::warn!("the login failed: {error}"));
    if server.settings().oauth.flow == Flow::Device {
        let login = server.begin_device_login().await?;
        let url = login.verification_uri_complete().unwrap_or(login.verification_uri());
        let step = format!("on any device, open {url} and confirm the code {}", login.user_code());
        task.spawn(async move { report(server.finish_device_login(login).await) });
        return Ok(step);
    }
    let mut listener = server.listen().await?;
    if listener.port().is_none() {
        return Err(error!(Config, "this login's redirect has to be pasted, so run: {}", server.command("login")));
    }
    let login = server.begin_login(listener.redirect_uri()).await?;
    // What the tool returns goes to a model.
    let url = login.authorization_url();
    let is_secret = form_urlencoded::parse(url.as_bytes()).any(|(_, value)| server.redact(&value) != value);
    let link = listener.link_to(&login).filter(|_| is_secret);
    let step = format!("in a browser on this machine, open {}", link.as_deref().unwrap_or(url));
    task.spawn(async move {
        let callback = timeout(server.settings().oauth.timeout, listener.callback(&login)).await;
        listener.close().await;
        if let Ok(callback) = callback {
            report(server.finish_login(login, &callback).await);
        }
    });
    Ok(step)
}

const LOGIN: &str = "mcp_grant_login";
const RECONNECT: &str = "mcp_grant_reconnect";
