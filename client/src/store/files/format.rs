//! Between a record and Hermes' files. The client and metadata files hold the protocol's own documents.

use serde::{Deserialize, Serialize};

use crate::Secret;
use crate::oauth::{Client, Metadata, Scopes, lenient, same_but_for_slashes};
use crate::store::record::Tokens;
use crate::store::{Access, Backoff, Binding, Grant, Owner, Pin, Record, Refusal};

/// `<name>.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct TokenFile {
    access_token: Secret,
    token_type: Option<String>,
    #[serde(default, deserialize_with = "lenient::secret")]
    refresh_token: Option<Secret>,
    #[serde(default)]
    scope: Scopes,
    #[serde(default, deserialize_with = "lenient::whole")]
    pub(super) expires_in: Option<u64>,
    #[serde(default, deserialize_with = "lenient::number")]
    pub(super) expires_at: Option<f64>,
    /// Without trailing slashes, as Hermes keeps it.
    #[serde(default, deserialize_with = "lenient::text")]
    hermes_issuer: Option<String>,
    /// The fingerprint of the file that this one succeeds. It lets the next writer finish for one that was killed.
    pub(super) replaces: Option<String>,
}

impl TokenFile {
    pub(super) fn of(tokens: &Tokens, replaces: Option<String>) -> Self {
        Self {
            access_token: tokens.access.token.clone(),
            token_type: Some("Bearer".to_owned()),
            refresh_token: tokens.refresh.clone().filter(|_| !tokens.is_set_aside),
            scope: tokens.scope.clone(),
            expires_in: tokens.access.lifetime,
            expires_at: tokens.access.expires_at(),
            hermes_issuer: tokens.issued_by.as_ref().map(|issuer| issuer.trim_end_matches('/').to_owned()),
            replaces,
        }
    }

    pub(super) fn flaw(&self) -> Option<&'static str> {
        if self.token_type.as_ref().is_some_and(|kind| !kind.eq_ignore_ascii_case("bearer")) {
            return Some("its token_type is not Bearer");
        }
        (!self.access_token.fits_a_header()).then_some("its access_token is empty or not plain ASCII")
    }

    pub(super) fn access(&self) -> Access {
        // A script that writes milliseconds would otherwise make the token last for thousands of years.
        let expires_at = self.expires_at.map(|end| if end > 1e12 { end } else { end * 1000.0 }.round() as i64);
        Access { token: self.access_token.clone(), expires_at, lifetime: self.expires_in }
    }
}

/// `<name>.ext.json`: what Hermes has no place for. Hermes neither updates nor removes it, so each part says what
/// it is about, and lapses when the other files have moved on.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ExtFile {
    format: u32,
    binding: Option<Binding>,
    owner: Option<Owner>,
    refusal: Option<Refusal>,
    backoff: Option<Backoff>,
    set_aside: Option<SetAside>,
    #[serde(default)]
    losses: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct SetAside {
    refresh_token: Secret,
    access_token_sha256: String,
}

impl ExtFile {
    /// Nothing if there is nothing to keep.
    pub(super) fn of(record: &Record) -> Option<Self> {
        let mut file = Self { owner: record.owner.clone(), losses: record.losses.clone(), ..Self::default() };
        if let Some(Grant { tokens, pin, refusal, backoff }) = &record.grant {
            (file.binding, file.refusal, file.backoff) = (pin.binding().cloned(), refusal.clone(), backoff.clone());
            file.set_aside = tokens.refresh.clone().filter(|_| tokens.is_set_aside).map(|refresh_token| SetAside {
                refresh_token,
                access_token_sha256: tokens.access.token.fingerprint(),
            });
        }
        (record.grant.is_some() || file.owner.is_some() || !file.losses.is_empty())
            .then_some(Self { format: FORMAT, ..file })
    }

    pub(super) fn is_too_new(&self) -> bool {
        self.format > FORMAT
    }

    /// The binding, unless Hermes has since logged in to another issuer.
    pub(super) fn binding_of(&self, tokens: &TokenFile) -> Option<&Binding> {
        let agrees = |binding: &&Binding| {
            tokens.hermes_issuer.as_ref().is_none_or(|named| same_but_for_slashes(named, &binding.authority.issuer))
        };
        self.binding.as_ref().filter(agrees)
    }
}

pub(super) fn record(
    tokens: Option<TokenFile>,
    client: Option<Client>,
    metadata: Option<Metadata>,
    ext: ExtFile,
) -> Record {
    let issuers = [metadata.as_ref().map(|it| it.issuer.as_str()), client.as_ref().and_then(|it| it.issuer.as_deref())];
    let grant = tokens.map(|tokens| grant(tokens, issuers.into_iter().flatten().collect(), &ext));
    Record { grant, client, metadata, owner: ext.owner, losses: ext.losses, damage: None }
}

/// `issuers` are those that the files beside the token file name.
fn grant(file: TokenFile, issuers: Vec<&str>, ext: &ExtFile) -> Grant {
    let named = file.hermes_issuer.as_deref().or(issuers.first().copied());
    let claimed = match ext.binding_of(&file) {
        Some(binding) => Pin::Exact(binding.clone()),
        None => named.map_or(Pin::Unknown, |issuer| Pin::Named(issuer.to_owned())),
    };
    // Only the token file's own word outweighs a file beside it that names another issuer.
    let is_clear = file.hermes_issuer.is_some() || issuers.iter().all(|issuer| claimed.is_called(issuer));
    let set_aside = ext
        .set_aside
        .as_ref()
        .filter(|aside| file.refresh_token.is_none() && aside.access_token_sha256 == file.access_token.fingerprint());
    let tokens = Tokens {
        access: file.access(),
        refresh: file.refresh_token.or(set_aside.map(|aside| aside.refresh_token.clone())),
        is_set_aside: set_aside.is_some(),
        scope: file.scope,
        issued_by: file.hermes_issuer,
    };
    let current = tokens.refresh.as_ref().map(Secret::fingerprint);
    let refusal = ext.refusal.clone().filter(|refusal| Some(&refusal.refresh_token_sha256) == current.as_ref());
    // The pause after a refusal lapses with the refusal.
    let backoff = ext.backoff.clone().filter(|_| refusal.is_some() == ext.refusal.is_some());
    Grant { tokens, pin: if is_clear { claimed } else { Pin::Disputed }, refusal, backoff }
}

/// Indented by two, with empty members left out, as Hermes writes them.
pub(super) fn to_json(record: &impl Serialize) -> Vec<u8> {
    let mut value = serde_json::to_value(record).expect("a record has only string keys");
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null() && member.as_array().is_none_or(|items| !items.is_empty()));
    }
    format!("{value:#}\n").into_bytes()
}

const FORMAT: u32 = 1;
