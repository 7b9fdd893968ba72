//! The user's part of a login.

use askama::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::history::{Endpoint, Refusal};
use crate::world::draft::{Draft, Refused};
use crate::world::layout::CONSENT_PATH;
use crate::world::ledger::{Instant, Terms};
use crate::world::secrets::s256;
use crate::world::{Received, World};

/// What the user does when asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Consent {
    /// Allows at once.
    #[default]
    Instant,
    /// Denies at once: `access_denied`.
    Denied,
    /// Is shown a page with Allow and Deny. The browser of a case presses neither, so its login never finishes.
    Page,
}

#[derive(Template)]
#[template(path = "consent.html")]
pub(super) enum Page<'a> {
    #[template(block = "question")]
    Question { client: &'a str, terms: &'a Terms, action: &'a str, ticket: &'a str },
    #[template(block = "code_entry")]
    CodeEntry { problem: &'a str },
    #[template(block = "notice")]
    Notice { text: &'a str },
    #[template(block = "refusal")]
    Refusal { error: &'a str, description: &'a str, advice: &'a str },
}

#[derive(Template)]
#[template(path = "login.html")]
struct Frame<'a> {
    page: &'a Page<'a>,
}

/// Whether a browser will show the answer.
pub(super) fn is_for_a_person(request: &Received) -> bool {
    matches!(request.route.endpoint, Endpoint::Authorize | Endpoint::Consent)
        && request.header("accept").is_some_and(|accepted| accepted.contains("text/html"))
}

impl Page<'_> {
    pub(super) fn refusal(refused: Refused) -> Draft {
        let advice = match refused.refusal {
            Refusal::UnknownClient => {
                "The client's registration is gone, as after a reset or a restart. Make it forget this server, and log in again."
            }
            _ => "Start the login again from the client.",
        };
        let page = Page::Refusal { error: refused.error, description: &refused.description, advice };
        page.draft(refused.status).refusing(refused.refusal, refused.description.clone())
    }

    pub(super) fn draft(&self, status: u16) -> Draft {
        Draft::html(status, Frame { page: self }.to_string())
            .header("content-security-policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
    }
}

impl World {
    /// The page that asks about a pending code or device, if the user is to be asked.
    pub(super) fn consent_page(&self, request: &Received, terms: &Terms, kind: &str, serial: u64) -> Option<Draft> {
        (self.config.authorize.consent == Consent::Page).then(|| {
            let action = &self.layout.endpoint_url(request.route.home, CONSENT_PATH);
            let client = &self.redact(&terms.client_id).text;
            Page::Question { client, terms, action, ticket: &self.ticket(kind, serial) }.draft(200)
        })
    }

    pub(super) fn consent(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        let (ticket, allowed) = (request.require("ticket")?, request.require("decision")? == "allow");
        let mut parts = ticket.split(':');
        let named = parts.next().zip(parts.next().and_then(|serial| serial.parse().ok()));
        match named.filter(|(kind, serial)| self.ticket(kind, *serial) == ticket) {
            Some(("code", serial)) => self.answer_code(serial, allowed),
            Some((_, serial)) => Ok(self.answer_device(serial, allowed, now)),
            None => Err(Refused::malformed("the ticket is not from a consent page")),
        }
    }

    /// Only the page itself can answer for the user.
    fn ticket(&self, kind: &str, serial: u64) -> String {
        let name = format!("{kind}:{serial}");
        format!("{name}:{}", s256(&format!("{:?}", self.secrets.derive(&name))))
    }
}
