//! Registration, authorization and the first tokens.

use serde_json::json;

use super::{TOKEN_ENDPOINT, Writer};
use crate::measure::{Login, Measurement, Registration, RegistrationNeeds, ResourceAtLogin, SecretGiven, TokenReply};
use crate::world::{AuthMethod, IssParameter, RefreshTokens, ResourceParameter};

pub(super) fn write(writer: &mut Writer, measurement: &Measurement) {
    let login = &measurement.login;
    login.registration.iter().for_each(|it| registration(writer, it));
    refused_registration(writer, login);
    if measurement.needs_pre_registration() || (login.registration.is_none() && login.client_auth.is_some()) {
        // That one way of sending the secret worked says nothing against the other.
        let client =
            if login.client_auth == Some(AuthMethod::None) { json!({"auth-method": "none"}) } else { json!({}) };
        writer.set("registration.clients", [client]);
    }
    writer.quirk_if(login.needs_localhost, "redirect-localhost-only");
    match login.iss {
        Some(IssParameter::Omitted) if measurement.promises_iss() => writer.quirk("iss-omitted"),
        Some(IssParameter::Mismatched) => writer.quirk("iss-mismatched"),
        iss => writer.set("authorize.iss", iss),
    }
    match (login.resource, login.token_accepted) {
        (Some(ResourceAtLogin::RejectedAtAuthorization), _) => writer.quirk("resource-param-rejected"),
        (Some(ResourceAtLogin::RejectedAtExchange), _) => writer.quirk("invalid-target-at-exchange"),
        (_, Some(false)) if measurement.refresh.resource.is_some_and(|it| it != ResourceParameter::Ignored) => {
            writer.set("mcp.audience", "none")
        }
        (_, Some(false)) => writer.quirk("resource-ignored-wrong-audience"),
        _ => {}
    }
    writer.quirk_if(login.scope_is_ceiling, "dcr-scope-is-ceiling");
    writer.set("scopes.missing", login.missing_scope);
    writer.set("mcp.case-strict-bearer", login.case_strict_bearer);
    login.tokens.iter().for_each(|it| tokens(writer, it));
    match login.refresh_tokens {
        Some(RefreshTokens::OfflineAccess) => writer.quirk("rt-only-with-offline-access"),
        other => writer.set("token.refresh-tokens", other),
    }
}

fn registration(writer: &mut Writer, registration: &Registration) {
    if registration.status != 201 {
        writer.amend("register", json!({"status": registration.status}));
    }
    match registration.secret {
        SecretGiven::AsAsked => {}
        SecretGiven::Unannounced => writer.set("registration.secret", "unannounced"),
        SecretGiven::Unasked(method) => {
            writer.set("registration.secret", "always");
            writer.set("registration.default-auth-method", method);
        }
    }
    writer.set("registration.secret-lifetime", registration.secret_lifetime);
    writer.quirk_if(registration.relative_management_uri, "dcr-relative-management-uri");
}

fn refused_registration(writer: &mut Writer, login: &Login) {
    let Some((needs, seen)) = &login.registration_refused else { return };
    let mut selector = json!({"endpoint": "register", "refusal": "blocked"});
    match needs {
        RegistrationNeeds::NativeType => selector["when"] = json!({"param": {"application_type": "!native"}}),
        RegistrationNeeds::Localhost => selector["when"] = json!({"param": {"redirect_uris": "*http://127.0.0.1*"}}),
        // Which request it would refuse again is not known.
        RegistrationNeeds::Unknown if login.registration.is_some() => return,
        RegistrationNeeds::Unknown => {}
    }
    writer.refuse(selector, seen);
}

fn tokens(writer: &mut Writer, reply: &TokenReply) {
    writer.set("token.format", reply.format);
    writer.set("token.lifetime", reply.lifetime);
    writer.quirk_if(reply.lifetime.is_none(), "expires-in-absent-but-expires");
    writer.quirk_if(reply.lifetime_is_string, "expires-in-string");
    writer.quirk_if(reply.is_form, "token-form-encoded");
    match reply.status {
        200 => {}
        201 => writer.quirk("token-status-201"),
        status => writer.amend(TOKEN_ENDPOINT, json!({"status": status})),
    }
    match (reply.token_type.as_deref(), reply.is_form) {
        (Some("Bearer"), false) | (Some("bearer"), true) => {}
        (Some("user"), _) => writer.quirk("token-type-user"),
        (Some(other), _) => writer.amend(TOKEN_ENDPOINT, json!({"members": {"token_type": other}})),
        (None, _) => writer.amend(TOKEN_ENDPOINT, json!({"remove": ["token_type"]})),
    }
    match reply.nulls[..] {
        [] => {}
        ["id_token"] => writer.quirk("token-null-members"),
        _ => writer.amend(TOKEN_ENDPOINT, json!({"nulls": reply.nulls})),
    }
}
