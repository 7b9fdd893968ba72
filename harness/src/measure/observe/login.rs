//! Registration, authorization and the first tokens.

use std::collections::HashMap;

use base64::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::Server;
use crate::history::Endpoint;
use crate::measure::exchange::decode_form;
use crate::measure::{
    Exchange, Login, LoginFailure, Registration, RegistrationNeeds, ResourceAtLogin, SecretGiven, TokenReply, scrub,
};
use crate::world::{AuthMethod, IssParameter, MissingScope, RefreshTokens, TokenFormat};

/// An authorization request, with as much as was seen of what followed.
struct Attempt<'a> {
    request: &'a Exchange,
    /// The parameters of the callback.
    callback: Option<Value>,
    exchange: Option<&'a Exchange>,
}

pub(super) fn observe(server: &Server) -> Login {
    let attempts = attempts(server);
    let issuing = || server.answered_at(Endpoint::Token).filter(|it| it.gave_tokens());
    let any_tokens = || issuing().chain(server.answered_at(Endpoint::Refresh).filter(|it| it.gave_tokens()));
    let registered = server.answered_at(Endpoint::Register).find(|it| it.succeeded());
    let refused = server.answered_at(Endpoint::Register).find(|it| it.status >= 400 && !it.is_transient());
    let answered = || attempts.iter().filter(|it| it.parameter("code").is_some());
    let is_by_name = |it: &Exchange| it.param("redirect_uri").is_some_and(|uri| uri.starts_with("http://localhost"));
    let is_by_address = |it: &Exchange| it.param("redirect_uri").is_some_and(|uri| uri.starts_with("http://127."));
    let token_accepted = issuing().filter_map(|it| server.calls_under(it).next()).map(|it| !server.refuses(it)).max();
    let misspelt = server.calls().find(|call| call.misspells_bearer() && call.status != 429);
    Login {
        registration: registered.filter(|it| it.member("client_id").is_some()).map(registration),
        registration_refused: refused.map(|refused| (needs(refused, registered), refused.error_shape())),
        client_auth: any_tokens().next().map(auth_method),
        needs_localhost: attempts.iter().any(|it| is_by_address(it.request) && it.request.status >= 400)
            && answered().next().is_some_and(|it| is_by_name(it.request)),
        iss: answered().next().map(|it| iss(server, it.parameter("iss"))),
        resource: attempts.iter().filter(|it| it.request.param("resource").is_some()).find_map(resource),
        missing_scope: missing_scope(&attempts),
        scope_is_ceiling: attempts.iter().any(|it| it.parameter("error") == Some("invalid_scope"))
            && registered.is_some_and(|it| it.param("scope").is_none())
            && server.answered_at(Endpoint::Register).any(|it| it.succeeded() && it.param("scope").is_some())
            && issuing().next().is_some(),
        failure: failure(server, &attempts).filter(|_| issuing().next().is_none()),
        tokens: any_tokens().find_map(token_reply),
        token_accepted,
        case_strict_bearer: misspelt.filter(|_| token_accepted != Some(false)).map(|it| server.refuses(it)),
        refresh_tokens: refresh_tokens(&attempts),
    }
}

impl Attempt<'_> {
    fn parameter(&self, name: &str) -> Option<&str> {
        self.callback.as_ref()?[name].as_str()
    }

    fn got_refresh_token(&self) -> Option<bool> {
        self.exchange.filter(|it| it.member("access_token").is_some()).map(|it| it.member("refresh_token").is_some())
    }
}

fn attempts<'a>(server: &Server<'a>) -> Vec<Attempt<'a>> {
    let mut by_state = HashMap::new();
    for url in server.traffic.iter().flat_map(|it| it.callbacks()) {
        let parameters = decode_form(url.query().unwrap_or_default());
        let state = parameters["state"].as_str().map(str::to_owned);
        by_state.entry((url.path().to_owned(), state)).or_insert(parameters);
    }
    let by_code: HashMap<_, _> = server.answered_at(Endpoint::Token).map(|it| (it.param("code"), it)).collect();
    let attempt = |request: &'a Exchange| {
        let redirect = request.param("redirect_uri").and_then(|uri| url::Url::parse(uri).ok());
        let key = redirect.map(|uri| (uri.path().to_owned(), request.param("state").map(str::to_owned)));
        let callback = key.and_then(|key| by_state.get(&key));
        let exchange = callback.and_then(|it| it["code"].as_str()).and_then(|code| by_code.get(&Some(code)).copied());
        Attempt { request, callback: callback.cloned(), exchange }
    };
    server.sent_to(Endpoint::Authorize).map(attempt).collect()
}

fn registration(reply: &Exchange) -> Registration {
    let given = AuthMethod::deserialize(&reply.members["token_endpoint_auth_method"]).ok();
    let secret = match (reply.param("token_endpoint_auth_method"), given, reply.member("client_secret")) {
        (_, None, Some(_)) => SecretGiven::Unannounced,
        (Some("none"), Some(given), Some(_)) if given != AuthMethod::None => SecretGiven::Unasked(given),
        _ => SecretGiven::AsAsked,
    };
    let time = |name| reply.members[name].as_u64().filter(|time| *time > 0);
    let lifetime = || time("client_secret_expires_at")?.checked_sub(time("client_id_issued_at")?);
    Registration {
        status: reply.status,
        secret,
        secret_lifetime: reply.member("client_secret").and_then(|_| lifetime()).map(round_lifetime),
        relative_management_uri: reply.member("registration_client_uri").is_some_and(|uri| uri.starts_with('/')),
    }
}

fn needs(refused: &Exchange, accepted: Option<&Exchange>) -> RegistrationNeeds {
    let has_localhost = |it: &Exchange| it.params["redirect_uris"].to_string().contains("//localhost");
    let is_native = |it: &Exchange| it.param("application_type") == Some("native");
    match accepted {
        Some(accepted) if has_localhost(accepted) && !has_localhost(refused) => RegistrationNeeds::Localhost,
        Some(accepted) if is_native(accepted) && !is_native(refused) => RegistrationNeeds::NativeType,
        _ => RegistrationNeeds::Unknown,
    }
}

fn auth_method(request: &Exchange) -> AuthMethod {
    match () {
        () if request.credentials("Basic").is_some() => AuthMethod::ClientSecretBasic,
        () if request.param("client_secret").is_some() => AuthMethod::ClientSecretPost,
        () => AuthMethod::None,
    }
}

fn iss(server: &Server, sent: Option<&str>) -> IssParameter {
    let (Some(sent), claimed) = (sent, server.metadata.and_then(|it| it.member("issuer"))) else {
        return IssParameter::Omitted;
    };
    match claimed {
        _ if sent.is_empty() => IssParameter::Empty,
        Some(claimed) if sent == claimed => IssParameter::Correct,
        Some(claimed) if sent.trim_end_matches('/') == claimed.trim_end_matches('/') => IssParameter::TrailingSlash,
        Some(_) => IssParameter::Mismatched,
        None => IssParameter::Correct,
    }
}

fn resource(attempt: &Attempt) -> Option<ResourceAtLogin> {
    match (attempt.parameter("error"), attempt.exchange) {
        (Some("invalid_target"), _) => Some(ResourceAtLogin::RejectedAtAuthorization),
        (_, Some(it)) if it.member("error") == Some("invalid_target") => Some(ResourceAtLogin::RejectedAtExchange),
        (_, Some(it)) if it.gave_tokens() => Some(ResourceAtLogin::Accepted),
        _ => None,
    }
}

fn failure(server: &Server, attempts: &[Attempt]) -> Option<LoginFailure> {
    let exchange = server.answered_at(Endpoint::Token).last().map(|it| LoginFailure::Exchange(it.error_shape()));
    exchange.or_else(|| {
        let last = attempts.last()?;
        let page = (last.request.status >= 400).then(|| LoginFailure::Page(last.request.error_shape()));
        last.parameter("error").and_then(scrub::code).map(LoginFailure::Callback).or(page)
    })
}

fn missing_scope(attempts: &[Attempt]) -> Option<MissingScope> {
    let worked = |attempt: &&Attempt| attempt.exchange.is_some_and(Exchange::gave_tokens);
    let has_scope = |attempt: &&Attempt| attempt.request.param("scope").is_some();
    let without = attempts.iter().rfind(|attempt| !has_scope(attempt))?;
    if attempts.iter().filter(|attempt| !has_scope(attempt)).any(|attempt| worked(&attempt)) {
        return Some(MissingScope::Default);
    }
    attempts.iter().filter(has_scope).find(worked)?;
    without.exchange.map(|_| MissingScope::DeadCode).or(without.parameter("error").map(|_| MissingScope::Refused))
}

fn token_reply(reply: &Exchange) -> Option<TokenReply> {
    let header = reply.member("access_token")?.split('.').next()?;
    let header: Value =
        BASE64_URL_SAFE_NO_PAD.decode(header).ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
    let stated = &reply.members["expires_in"];
    let members = ["refresh_token", "id_token", "scope"];
    Some(TokenReply {
        status: reply.status,
        is_form: reply.is_form(),
        token_type: reply.member("token_type").and_then(scrub::code),
        format: match header["alg"].as_str() {
            None => TokenFormat::Opaque,
            Some("RS256") => TokenFormat::JwtRs256,
            Some(_) => TokenFormat::Jwt,
        },
        lifetime: stated.as_f64().or_else(|| stated.as_str()?.parse().ok()).map(|it| round_lifetime(it as u64)),
        lifetime_is_string: stated.is_string() && !reply.is_form(),
        nulls: members.into_iter().filter(|name| reply.members.get(name).is_some_and(Value::is_null)).collect(),
    })
}

/// A server that counts from a stored time says 3599 for an hour.
fn round_lifetime(seconds: u64) -> u64 {
    const TEN_YEARS: u64 = 315_360_000;
    if seconds < 50 { seconds } else { (seconds.min(TEN_YEARS) + 5) / 10 * 10 }
}

fn refresh_tokens(attempts: &[Attempt]) -> Option<RefreshTokens> {
    let asks_offline = |it: &Attempt| it.request.param("scope").is_some_and(|scope| scope.contains("offline_access"));
    let asks_access_type = |it: &Attempt| it.request.param("access_type") == Some("offline");
    let with = attempts.iter().find(|it| it.got_refresh_token() == Some(true));
    let without = attempts.iter().rfind(|it| it.got_refresh_token() == Some(false));
    match (with, without) {
        (Some(with), _) if !asks_offline(with) && !asks_access_type(with) => Some(RefreshTokens::Always),
        (Some(with), Some(_)) if asks_offline(with) => Some(RefreshTokens::OfflineAccess),
        (Some(_), Some(_)) => Some(RefreshTokens::AccessTypeOffline),
        (None, Some(_)) => Some(RefreshTokens::Never),
        (_, None) => None,
    }
}
