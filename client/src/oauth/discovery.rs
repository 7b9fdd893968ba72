//! From an MCP server's URL to its authorization server (RFC 9728, RFC 8414, OpenID Discovery).

use std::time::Duration;

use http::Method;
use http::header::AUTHORIZATION;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::{Position, Url};

use super::{Authority, Challenge, Metadata, Scopes, lenient, same_but_for_slashes};
use crate::Settings;
use crate::error::{Error, Result, error};
use crate::net::{self, Http, Reply};
use crate::revision::VERSION_HEADER;

pub(crate) struct Discovery<'a> {
    pub(crate) http: &'a Http,
    pub(crate) settings: &'a Settings,
}

/// All that a login needs to know.
pub(crate) struct Discovered {
    /// Absent on servers of revision 2025-03-26.
    pub(crate) resource: Option<Resource>,
    pub(crate) authority: Authority,
    pub(crate) metadata: Metadata,
}

/// Protected resource metadata that has been checked against the server's URL.
#[derive(Clone)]
pub(crate) struct Resource {
    pub(crate) id: String,
    pub(crate) authorization_servers: Vec<String>,
    pub(crate) scopes: Scopes,
    pub(crate) found_at: String,
}

impl Discovery<'_> {
    /// `challenge` is the server's 401, if it gave one. Of several issuers, `familiar` is tried first.
    pub(crate) async fn all(&self, challenge: Option<&Challenge>, familiar: Option<&str>) -> Result<Discovered> {
        let pointer = challenge.and_then(|challenge| challenge.resource_metadata.as_deref());
        let Some(resource) = self.resource(pointer).await? else {
            return self.at_origin(challenge.is_some()).await;
        };
        let mut entries: Vec<_> = resource.authorization_servers.iter().collect();
        let wanted = self.settings.oauth.issuer.as_deref().or(familiar);
        entries.sort_by_key(|entry| !wanted.is_some_and(|wanted| same_but_for_slashes(wanted, entry)));
        let mut trouble = None;
        for entry in entries.into_iter().take(MOST_ISSUERS) {
            let expected = self.settings.oauth.issuer.as_ref().unwrap_or(entry);
            match self.metadata(entry, |issuer| issuer == expected).await {
                Ok(Some(metadata)) => {
                    let authority = Authority { listed_as: entry.clone(), issuer: metadata.issuer.clone() };
                    return Ok(Discovered { resource: Some(resource), authority, metadata });
                }
                Ok(None) => trouble.get_or_insert(self.no_metadata(entry)),
                Err(error) => trouble.get_or_insert(error),
            };
        }
        Err(trouble.unwrap_or_else(|| error!(Protocol, "{} names no authorization server", resource.found_at)))
    }

    /// Nothing means that the server publishes none, as opposed to one that is unreachable or wrong.
    pub(crate) async fn resource(&self, pointer: Option<&str>) -> Result<Option<Resource>> {
        let server = &self.settings.url;
        let pointer =
            pointer.map(|pointer| server.join(pointer).map_err(|_| not_a_url(&self.excerpt(pointer)))).transpose()?;
        // A document that is rejected ends the search, so its error travels inside the value.
        let judge = |url: &Url, members| Ok(self.judge_resource(url, members).transpose());
        if let Some(found) = self.search("resource metadata", pointer.clone(), judge).await? {
            return found.map(Some);
        }
        let mut guesses = vec![well_known(server, "oauth-protected-resource", server.path())];
        guesses.push(well_known(server, "oauth-protected-resource", ""));
        guesses.dedup();
        guesses.retain(|guess| Some(guess) != pointer.as_ref());
        match (self.search("resource metadata", guesses, judge).await?, pointer) {
            (None, Some(pointer)) => Err(error!(
                Protocol,
                "the server points at {}, which serves no resource metadata",
                self.place(&pointer)
            )),
            (found, _) => found.transpose(),
        }
    }

    /// The metadata of the server listed as `entry`, if it publishes any, and `is_expected` accepts its `issuer`.
    pub(crate) async fn metadata(&self, entry: &str, is_expected: impl Fn(&str) -> bool) -> Result<Option<Metadata>> {
        let urls = metadata_urls(&self.http.vet("authorization server", entry)?);
        let judge = |url: &Url, members: Map<String, Value>| {
            if !["issuer", "token_endpoint", "authorization_endpoint"].iter().any(|key| members.contains_key(*key)) {
                return Ok(None);
            }
            let metadata = Metadata::deserialize(Value::Object(members)).map_err(|_| {
                error!(Protocol, "the metadata at {} lacks `issuer` or `token_endpoint`", self.place(url))
            })?;
            if is_expected(&metadata.issuer) {
                return Ok(Some(metadata));
            }
            let expected = self.excerpt(self.settings.oauth.issuer.as_deref().unwrap_or(entry));
            let (url, claimed) = (self.place(url), self.excerpt(&metadata.issuer));
            Err(error!(
                Untrusted,
                "the metadata at {url} names the issuer {claimed:?} in place of {expected:?}; \
                 only if you know that both belong to the vendor, set `oauth.issuer: {claimed}`"
            )
            .advising("oauth.issuer", &claimed))
        };
        self.search("server metadata", urls, judge).await
    }

    fn no_metadata(&self, entry: &str) -> Error {
        let tried = Url::parse(entry).map(|base| metadata_urls(&base)).unwrap_or_default();
        let tried = tried.iter().map(Url::path).collect::<Vec<_>>().join(", ");
        let (entry, tried) = (self.excerpt(entry), self.excerpt(&tried));
        error!(Protocol, "{entry} publishes no OAuth metadata; its operator has to serve that at one of {tried}")
    }

    /// Revision 2025-03-26, where the MCP server's origin is the issuer.
    async fn at_origin(&self, was_challenged: bool) -> Result<Discovered> {
        let origin = self.settings.url.origin().ascii_serialization();
        // We made this identifier up, so the server cannot be held to our choice of slash.
        let is_expected = |issuer: &str| match &self.settings.oauth.issuer {
            Some(configured) => issuer == configured,
            None => same_but_for_slashes(issuer, &origin),
        };
        let metadata = match self.metadata(&origin, is_expected).await? {
            Some(metadata) => metadata,
            None if was_challenged && is_expected(&origin) => Metadata::assumed_at(&origin),
            None => {
                let server = self.place(&self.settings.url);
                return Err(error!(
                    Protocol,
                    "{server} publishes no OAuth metadata; if it needs no login, set `auth: none`"
                )
                .advising("auth", "none"));
            }
        };
        let authority = Authority { listed_as: origin, issuer: metadata.issuer.clone() };
        Ok(Discovered { resource: None, authority, metadata })
    }

    fn judge_resource(&self, url: &Url, members: Map<String, Value>) -> Result<Option<Resource>> {
        if !members.contains_key("resource") && !members.contains_key("authorization_servers") {
            return Ok(None);
        }
        let (found_at, server) = (self.place(url), self.place(&self.settings.url));
        let document = ResourceDocument::deserialize(Value::Object(members))
            .map_err(|_| error!(Protocol, "{found_at} is not resource metadata"))?;
        let configured = self.settings.oauth.resource.as_ref();
        let is_ours = |id: &&String| names_server(id, &self.settings.url) || Some(*id) == configured;
        let own = self.settings.oauth.trust_prm_resource.then(|| canonical(&self.settings.url));
        let Some(id) = document.resource.iter().find(is_ours).or(own.as_ref()) else {
            let Some(claimed) = document.resource.first().map(|id| self.excerpt(id)) else {
                return Err(error!(Protocol, "the resource metadata at {found_at} has no `resource`"));
            };
            return Err(error!(
                Untrusted,
                "the metadata at {found_at} is for the resource {claimed:?}, not for {server}; \
                 if these are the same server, set `oauth.resource: {claimed}`"
            )
            .advising("oauth.resource", &claimed));
        };
        if document.authorization_servers.is_empty() {
            return Err(error!(Protocol, "the resource metadata at {found_at} names no authorization server"));
        }
        Ok(Some(Resource {
            id: id.clone(),
            authorization_servers: document.authorization_servers,
            scopes: document.scopes_supported,
            found_at: url.to_string(),
        }))
    }

    /// The first document that `judge` takes. Failing that, the first trouble met, so that only plain absence reads
    /// as absence.
    async fn search<T>(
        &self,
        what: &str,
        urls: impl IntoIterator<Item = Url>,
        judge: impl Fn(&Url, Map<String, Value>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut trouble: Option<Error> = None;
        for url in urls {
            let mut reply = match self.fetch(url.clone()).await {
                Ok(reply) => reply,
                Err(error) => return Err(trouble.unwrap_or(error)),
            };
            let is_garbled = reply.members.is_none() && reply.body.trim_ascii_start().starts_with(b"{");
            let verdict = match reply.status.as_u16() {
                200..300 if is_garbled => Err(reply.failure(&format!("fetching {what}"))),
                200..300 => reply.members.take().map_or(Ok(None), |members| judge(&url, members)),
                status if reply.is_transient() || (status == 403 && reply.is_html()) => {
                    Err(reply.failure(&format!("fetching {what}")))
                }
                _ => Ok(None),
            };
            match verdict {
                Ok(None) => {}
                Err(error) => trouble = trouble.or(Some(error)),
                found => return found,
            }
        }
        trouble.map_or(Ok(None), Err)
    }

    async fn fetch(&self, first: Url) -> Result<Reply> {
        let follow = async {
            let mut url = first.clone();
            for _ in 0..=net::MOST_REDIRECTS {
                let mut request = self.http.oauth_request(Method::GET, &url)?.header(VERSION_HEADER, self.revision());
                // A gateway in front of the MCP server may want the configured headers for its metadata too.
                if url.origin() == self.settings.url.origin() && url.path().contains("oauth-protected-resource") {
                    let mut headers = self.settings.headers.clone();
                    headers.remove(AUTHORIZATION);
                    request = request.headers(headers);
                }
                let reply = Reply::read(self.http.send(request, &url).await?).await?;
                match net::location(&reply.headers, &url).filter(|_| reply.status.is_redirection()) {
                    Some(next) => url = next,
                    None => return Ok(reply),
                }
            }
            Err(error!(Protocol, "{} redirects more than {} times", self.place(&first), net::MOST_REDIRECTS))
        };
        tokio::time::timeout(PATIENCE, follow).await.map_err(|_| net::too_slow(&first, PATIENCE))?
    }

    fn revision(&self) -> &str {
        self.settings.protocol.first_revision(None)
    }

    fn excerpt(&self, text: &str) -> String {
        self.http.redactor().excerpt(text)
    }

    fn place(&self, url: &Url) -> String {
        self.http.redactor().place(url)
    }
}

#[derive(Deserialize)]
struct ResourceDocument {
    #[serde(default, deserialize_with = "lenient::list")]
    resource: Vec<String>,
    #[serde(default, deserialize_with = "lenient::list")]
    authorization_servers: Vec<String>,
    #[serde(default)]
    scopes_supported: Scopes,
}

/// The `resource` for a server that does not name one: its URL, with no query and no slash of our own.
pub(crate) fn canonical(server: &Url) -> String {
    let end = if server.path() == "/" { Position::AfterPort } else { Position::AfterPath };
    server[..end].to_owned()
}

/// Deployed servers often name a parent of their URL, so whole segments of the path may be missing.
fn names_server(id: &str, server: &Url) -> bool {
    let Ok(id) = Url::parse(id) else { return false };
    let below = server.path().strip_prefix(id.path().trim_end_matches('/'));
    id.origin() == server.origin()
        && id.fragment().is_none()
        && below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
}

/// The three places that MCP names, and then the one that some issuers use when they are mounted below a path.
fn metadata_urls(issuer: &Url) -> Vec<Url> {
    let (documents, path) =
        (["oauth-authorization-server", "openid-configuration"], issuer.path().trim_end_matches('/'));
    let inserted = documents.map(|document| well_known(issuer, document, path));
    let appended = documents.map(|document| with_path(issuer, &format!("{path}/.well-known/{document}")));
    inserted.into_iter().chain(appended.into_iter().rev().filter(|_| !path.is_empty())).collect()
}

fn well_known(base: &Url, document: &str, path: &str) -> Url {
    with_path(base, &format!("/.well-known/{document}{}", path.trim_end_matches('/')))
}

fn with_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

fn not_a_url(pointer: &str) -> Error {
    error!(Protocol, "the server's resource_metadata {pointer:?} is not a URL")
}

const PATIENCE: Duration = Duration::from_secs(10);
pub(crate) const MOST_ISSUERS: usize = 5;
