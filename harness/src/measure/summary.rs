//! A measurement in words.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::*;

impl Measurement {
    /// Each subject, with what was seen. None if the traffic did not show it.
    pub fn facts(&self) -> Vec<(&'static str, Option<String>)> {
        let Self { discovery, login, refresh } = self;
        let mut facts = vec![
            ("no token", discovery.anonymous.as_ref().map(|it| challenge(it, &discovery.open_methods))),
            ("a bad token", discovery.bad_token.as_ref().map(ErrorShape::to_string)),
            ("resource metadata", resource_metadata(discovery)),
            ("issuer", discovery.issuer.as_ref().map(|it| issuer(it, discovery.server_metadata.as_ref()))),
            ("server metadata", places(&discovery.server_metadata_at)),
            ("registration", self.registration()),
            (
                "iss",
                login.iss.map(|iss| {
                    format!("{}, and {}", name(iss), either(self.promises_iss(), "promised", "not promised"))
                }),
            ),
            ("resource at login", login.resource.map(|it| name(it).replace('-', " "))),
            ("access token", login.tokens.as_ref().map(|it| tokens(it, login))),
            ("refresh token", login.refresh_tokens.map(refresh_tokens)),
        ];
        facts.extend(
            login
                .failure
                .as_ref()
                .map(|failure| ("the login", Some(format!("{failure}; the preset does not play this")))),
        );
        if login.refresh_tokens != Some(RefreshTokens::Never) {
            facts.extend(refresh.facts());
        }
        facts.push(("a dead refresh token", refresh.dead_token.as_ref().map(ErrorShape::to_string)));
        facts.push(("an unknown client", refresh.unknown_client.as_ref().map(ErrorShape::to_string)));
        let is_absent = discovery.server_metadata.as_ref().is_some_and(|it| !it.revocation);
        facts
            .push(("revocation", refresh.revocation.as_ref().map(revocation).or(is_absent.then(|| "none".to_owned()))));
        facts
    }

    /// For the server's owner: what will log their users out, or keep them from logging in.
    pub fn warnings(&self) -> Vec<String> {
        let Self { discovery, login, refresh } = self;
        let metadata = discovery.server_metadata.as_ref();
        let race_ends_grant = refresh.simultaneous.is_some_and(|it| it.grant_lives == Some(false));
        let is_refused = refresh.refuses_at_once();
        let is_fatal = matches!(refresh.reuse, Some(Reuse::RevokeFamily | Reuse::RevokeClient));
        let fixed = [
            (
                (is_refused && is_fatal) || race_ends_grant,
                "There is no grace window, and reuse revokes the grant. Two processes that refresh together, or one lost \
                 reply, log the user out. Honour the last spent token for a minute.",
            ),
            (
                is_refused && !is_fatal && !race_ends_grant,
                "There is no grace window. A client whose reply is lost has only a spent token, and its user must log in \
                 again. Honour the last spent token for a minute.",
            ),
            (
                refresh.reuse == Some(Reuse::RevokeClient),
                "Reuse revokes every grant of the client, so one stale process logs out all that share its id. Revoke \
                 only that token's grant.",
            ),
            (
                refresh.replay == Some(Replayed::Itself) || refresh.older_replay == Some(Replayed::SameReply),
                "A replay can be answered with a spent refresh token, which a client saves over the good one. Answer \
                 only with the newest, or with none.",
            ),
            (refresh.failure_spends, "A refresh that fails spends its token all the same. Check the request first."),
            (
                refresh.login_ends_others == Some(true),
                "A login ends the client's other grants, such as one on another machine.",
            ),
            (refresh.gives_dead_access == Some(true), "The MCP server refuses the access token that a refresh gives."),
            (
                login.token_accepted == Some(false),
                "The MCP server refuses the access token that a login gives. Check its audience.",
            ),
            (
                login.refresh_tokens.is_some_and(|it| it != RefreshTokens::Always),
                "A login that asks only for what the MCP server names gets no refresh token, and ends with its access token.",
            ),
            (
                refresh.resource == Some(ResourceParameter::Rejected),
                "A refresh with `resource` is refused, and MCP has clients send it.",
            ),
            (refresh.needs_scope, "A refresh without `scope` is refused, and most clients send none."),
            (
                login.case_strict_bearer == Some(true),
                "The scheme `bearer` is refused, although its case must not matter.",
            ),
            (self.has_bad_iss(), "The callback's `iss` is missing or wrong, so clients that check it cannot log in."),
            (
                metadata.is_some_and(|it| it.other_issuer.is_some()),
                "The metadata names another issuer than the MCP server does, so strict clients refuse it.",
            ),
            (
                metadata.is_some_and(|it| !it.pkce),
                "The metadata does not list S256, so MCP has clients refuse to log in.",
            ),
        ];
        let mut warnings: Vec<_> = fixed.into_iter().filter(|(holds, _)| *holds).map(|(_, it)| it.to_owned()).collect();
        if let Some(outage) = refresh.outage.as_ref().filter(|it| it.status < 500 && it.status != 429) {
            warnings.push(format!(
                "A passing fault was answered with {outage}, which tells clients that the login is over. Answer 503."
            ));
        }
        if let Some(bad) = discovery.bad_token.as_ref().filter(|it| it.status != 401) {
            warnings.push(format!(
                "A bad access token gets {bad}, on which clients neither refresh nor log in. Answer 401."
            ));
        }
        let is_unclear =
            |it: &&ErrorShape| it.body != ErrorBody::NotCaptured && **it != ErrorShape::oauth(400, "invalid_grant");
        let has_refresh_tokens = login.refresh_tokens != Some(RefreshTokens::Never);
        if let Some(dead) = refresh.dead_token.as_ref().filter(|it| has_refresh_tokens && is_unclear(it)) {
            warnings.push(format!(
                "A dead refresh token gets {dead}, on which clients may retry or drop their registration. Answer 400 invalid_grant."
            ));
        }
        warnings
    }

    /// Whether a refresh token was seen to work after the server had agreed to revoke it.
    pub(crate) fn ignores_revocation(&self) -> bool {
        self.refresh.revocation.as_ref().is_some_and(|it| it.refused.is_none() && it.ends_refresh == Some(false))
    }

    fn registration(&self) -> Option<String> {
        let refusal = self.login.registration_refused.as_ref().map(|(needs, shape)| match needs {
            RegistrationNeeds::NativeType => format!("{shape} without `application_type: native`"),
            RegistrationNeeds::Localhost => format!("{shape} for a redirect to 127.0.0.1"),
            RegistrationNeeds::Unknown => format!("refused with {shape}"),
        });
        let Some(accepted) = &self.login.registration else {
            return refusal.or(self.needs_pre_registration().then(|| "none".to_owned()));
        };
        let secret = match accepted.secret {
            SecretGiven::AsAsked => "the method that was asked for".to_owned(),
            SecretGiven::Unasked(method) => format!("{} for a public client", name(method)),
            SecretGiven::Unannounced => "a secret, and no method".to_owned(),
        };
        Some(list([Some(format!("{}, with {secret}", accepted.status)), refusal]))
    }
}

impl Refreshing {
    /// A late replay that is refused does not show that there is no grace window.
    fn refuses_at_once(&self) -> bool {
        self.replay == Some(Replayed::Refused) && self.grace.is_none()
    }

    fn facts(&self) -> Vec<(&'static str, Option<String>)> {
        let successor = |successor| match successor {
            Successor::New => "each refresh gives a new refresh token",
            Successor::Omitted => "none: the reply has no refresh token",
            Successor::Same => "none: the reply repeats the refresh token",
        };
        let ends = |ends: Option<bool>| ends.map(|ends| either(ends, "ends", "lives on").to_owned());
        let mut facts = vec![
            ("rotation", self.successor.map(|it| successor(it).to_owned())),
            ("resource at refresh", self.resource.map(name)),
            ("old access token", ends(self.ends_old_access)),
            ("grant before a new login", ends(self.login_ends_others)),
        ];
        facts.extend(self.outage.as_ref().map(|shape| ("a passing fault", Some(shape.to_string()))));
        if matches!(self.successor, Some(Successor::Omitted | Successor::Same)) {
            return facts;
        }
        facts.push(("the last spent token", self.replay.map(|it| it.to_string())));
        if !self.refuses_at_once() {
            let grace = |grace| match grace {
                Grace::About(seconds) => format!("about {seconds} s"),
                Grace::AtMost(seconds) => format!("none, or less than {seconds} s"),
                Grace::Between(least, most) => format!("between {least} and {most} s"),
                Grace::AtLeast(0) => "its end was not seen".to_owned(),
                Grace::AtLeast(seconds) => format!("more than {seconds} s"),
            };
            facts.push(("grace window", self.grace.map(grace)));
            facts.push(("an older spent token", self.older_replay.map(|it| it.to_string())));
        }
        let reuse = |reuse| match reuse {
            Reuse::Refuse => "leaves the grant alive",
            Reuse::RevokeFamily => "revokes the grant",
            Reuse::RevokeClient => "revokes every grant of the client",
        };
        facts.push(("refused reuse", self.reuse.map(|it| reuse(it).to_owned())));
        let race = |it: Simultaneous| {
            let grant = it.grant_lives.map(|lives| either(lives, "the grant lives on", "the grant ends").to_owned());
            list([Some(format!("the second {}", it.loser)), grant])
        };
        facts.push(("two refreshes at once", self.simultaneous.map(race)));
        facts
    }
}

fn challenge(anonymous: &Anonymous, open_methods: &[String]) -> String {
    let challenge = match anonymous.challenge {
        Challenge::Pointer => "the challenge points at the metadata",
        Challenge::NoPointer => "the challenge has no pointer",
        Challenge::Absent => "no challenge",
    };
    let open = (!open_methods.is_empty()).then(|| format!("open to all: {}", open_methods.join(", ")));
    list([Some(anonymous.reply.to_string()), Some(challenge.to_owned()), open])
}

fn resource_metadata(discovery: &Discovery) -> Option<String> {
    let resource = discovery.resource_metadata.as_ref().map(|it| format!("its resource is {}", it.resource));
    Some(list([places(&discovery.resource_metadata_at), resource])).filter(|text| !text.is_empty())
}

fn issuer(address: &IssuerAddress, metadata: Option<&ServerMetadata>) -> String {
    list([
        Some(either(address.on_mcp_origin, "on the MCP server's origin", "on its own origin").to_owned()),
        (!address.path.is_empty()).then(|| format!("with the path {}", address.path)),
        address.endpoints_elsewhere.then(|| "its endpoints are elsewhere".to_owned()),
        metadata.and_then(|it| Some(format!("its metadata says {}", it.other_issuer.as_ref()?))),
    ])
}

fn tokens(reply: &TokenReply, login: &Login) -> String {
    list([
        Some(name(reply.format)),
        Some(reply.token_type.as_ref().map_or("no type".to_owned(), |it| format!("type {it}"))),
        Some(reply.lifetime.map_or("no stated lifetime".to_owned(), |seconds| format!("{seconds} s"))),
        reply.lifetime_is_string.then(|| "the lifetime is a string".to_owned()),
        reply.is_form.then(|| "sent as a form".to_owned()),
        (reply.status != 200).then(|| format!("sent with {}", reply.status)),
        (login.token_accepted == Some(false)).then(|| "the MCP server refuses it".to_owned()),
    ])
}

fn refresh_tokens(given: RefreshTokens) -> String {
    match given {
        RefreshTokens::Always => "comes with a plain login",
        RefreshTokens::Never => "none came with any login",
        RefreshTokens::OfflineAccess => "only with the scope offline_access",
        RefreshTokens::AccessTypeOffline => "only with access_type=offline",
    }
    .to_owned()
}

fn revocation(seen: &Revocation) -> String {
    let token =
        |kind, ends: Option<bool>| ends.map(|ends| format!("the {kind} token {}", either(ends, "ends", "lives on")));
    let reply = seen.refused.as_ref().map_or("accepted".to_owned(), |shape| format!("refused with {shape}"));
    list([Some(reply), token("refresh", seen.ends_refresh), token("access", seen.ends_access)])
}

fn places<T: Serialize>(seen: &BTreeMap<T, bool>) -> Option<String> {
    let served: Vec<_> = seen.iter().filter(|(_, served)| **served).map(|(place, _)| name(place)).collect();
    let text = if served.is_empty() { "not found".to_owned() } else { format!("at {}", served.join(", ")) };
    (!seen.is_empty()).then_some(text)
}

/// The word that a preset has for a value.
fn name(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

fn either(holds: bool, yes: &'static str, no: &'static str) -> &'static str {
    if holds { yes } else { no }
}

fn list(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

impl fmt::Display for LoginFailure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Page(shape) => write!(f, "failed: the authorization request got {shape}"),
            Self::Callback(error) => write!(f, "failed: the callback says {error}"),
            Self::Exchange(shape) => write!(f, "failed: the token request got {shape}"),
        }
    }
}

impl fmt::Display for Replayed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "is refused",
            Self::NewPair => "gets a new pair",
            Self::SameReply => "gets the same refresh token as before",
            Self::AccessOnly => "gets an access token alone",
            Self::Itself => "gets an access token and itself",
        })
    }
}

impl fmt::Display for ErrorShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let body = match &self.body {
            ErrorBody::Oauth(error) => error,
            ErrorBody::JsonRpc | ErrorBody::JsonRpcAnswer => "with a JSON-RPC error",
            ErrorBody::OtherJson => "with JSON that is no OAuth error",
            ErrorBody::Html => "with an HTML page",
            ErrorBody::Text => "with plain text",
            ErrorBody::Empty => "with no body",
            ErrorBody::NotCaptured => "with a body that was not recorded",
        };
        write!(f, "{} {body}", self.status)
    }
}
