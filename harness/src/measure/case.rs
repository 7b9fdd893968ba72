//! Writes a case that takes a client through what was measured.

use super::{Measurement, RegistrationNeeds, ResourceAtLogin, Successor};
use crate::world::{IssParameter, MissingScope, RefreshTokens, ResourceParameter};

impl Measurement {
    /// The text of a case file, for a preset in the file of this name beside it.
    pub fn case(&self, preset: &str) -> String {
        let outage = self.refresh.outage.as_ref();
        let is_transient = outage.is_some_and(|it| it.status >= 500 || it.status == 429);
        let mut text = match self.ground_for_refusing() {
            Some(ground) => format!(
                "title = \"A login and refreshes at the measured server\"\nproves = [\"vendor.works\"]\n\
                 # A safe client may refuse it: {ground}. If yours must work with it, expect \"works\".\n\
                 expect = \"either\"\n"
            ),
            None if is_transient => {
                "title = \"The measured server fails one refresh\"\nproves = [\"refresh.transient\"]\n".to_owned()
            }
            None => "title = \"A login and refreshes at the measured server\"\nproves = [\"vendor.works\"]\n\
                     expect = \"works\"\n"
                .to_owned(),
        };
        if self.needs_pre_registration() {
            text += "needs = [\"pre-registered\"]\n";
        }
        text += &format!("vendors = [{}]\n", toml::Value::from(preset));
        if self.login.refresh_tokens == Some(RefreshTokens::Never) {
            return text + LOGIN;
        }
        text += REFRESH;
        let rotates = matches!(self.refresh.successor, None | Some(Successor::New));
        if rotates && outage.is_none() && self.ground_for_refusing().is_none() {
            text += RACE;
        }
        text
    }

    /// Why a client that keeps to the specifications may fail there, unless it is given a setting.
    fn ground_for_refusing(&self) -> Option<&'static str> {
        let Self { discovery, login, refresh } = self;
        let metadata = discovery.server_metadata.as_ref();
        let anonymous = discovery.anonymous.as_ref();
        let is_bearer = |name: &String| name.eq_ignore_ascii_case("bearer");
        let grounds = [
            (self.has_bad_iss(), "the callback's `iss` is missing or wrong"),
            (metadata.is_some_and(|it| it.other_issuer.is_some()), "the metadata names another issuer"),
            (metadata.is_some_and(|it| !it.pkce), "PKCE is not advertised"),
            (anonymous.is_some_and(|it| it.reply.status != 401), "a request with no token gets no 401"),
            (discovery.bad_token.as_ref().is_some_and(|it| it.status != 401), "a bad token gets no 401"),
            (
                discovery
                    .resource_metadata
                    .as_ref()
                    .is_some_and(|it| it.resource_is_list || it.resource != "{mcp-url}"),
                "the resource metadata does not name exactly the MCP URL",
            ),
            (metadata.is_some_and(|it| it.embeds_resource), "the authorization endpoint has a `resource` of its own"),
            (login.scope_is_ceiling, "a scope must be registered first"),
            (login.needs_localhost, "it refuses a loopback address"),
            (login.registration.is_some() && login.registration_refused.is_some(), "it refuses some registrations"),
            (login.resource.is_some_and(|it| it != ResourceAtLogin::Accepted), "it refuses `resource`"),
            (refresh.resource == Some(ResourceParameter::Rejected), "it refuses `resource`"),
            (
                login.missing_scope.is_some_and(|it| it != MissingScope::Default),
                "it needs a scope that it does not ask for",
            ),
            (refresh.needs_scope, "a refresh needs `scope`"),
            (
                login.tokens.as_ref().is_some_and(|it| !it.token_type.as_ref().is_some_and(is_bearer)),
                "its tokens are not of the type Bearer",
            ),
            (
                login.token_accepted == Some(false) || refresh.gives_dead_access == Some(true),
                "it refuses its own tokens",
            ),
            (
                matches!(login.refresh_tokens, Some(RefreshTokens::OfflineAccess | RefreshTokens::AccessTypeOffline)),
                "a refresh token must be asked for",
            ),
            (refresh.outage.as_ref().is_some_and(|it| it.status < 500 && it.status != 429), "it refuses a good token"),
        ];
        grounds.into_iter().find_map(|(holds, ground)| holds.then_some(ground))
    }

    pub(super) fn promises_iss(&self) -> bool {
        self.discovery.server_metadata.as_ref().is_some_and(|metadata| metadata.iss)
    }

    pub(super) fn has_bad_iss(&self) -> bool {
        match self.login.iss {
            None | Some(IssParameter::Correct) => false,
            Some(IssParameter::Omitted) => self.promises_iss(),
            Some(_) => true,
        }
    }

    /// Whether a client gets no id by registering.
    pub(super) fn needs_pre_registration(&self) -> bool {
        let is_unadvertised = self.discovery.server_metadata.as_ref().is_some_and(|it| !it.registration);
        let is_refused = matches!(self.login.registration_refused, Some((RegistrationNeeds::Unknown, _)));
        self.login.registration.is_none() && (is_unadvertised || is_refused)
    }
}

const LOGIN: &str = r#"steps = [{ login = "a" }, { call = "a" }]
"#;

/// The closing calls make a second refresh.
const REFRESH: &str = r#"steps = [{ login = "a" }, { call = "a" }, { expire = "at-server" }, { call = "a" }]
"#;

const RACE: &str = r#"
[variant.race]
title = "Two processes refresh together at the measured server"
proves = ["fence.no-replay"]
steps = [
  { login = "a" },
  { call = ["a", "b"] },
  { expire = "at-server" },
  { hold = "refresh", at = "after-commit" },
  { start-call = "a" },
  { start-call = "b" },
  { wait = 0.5 },
  { release = "refresh" },
  { call = "a" },
]
"#;
