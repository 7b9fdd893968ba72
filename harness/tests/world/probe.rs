//! A scriptable client that talks to a world with no sockets.
//!
//! A script is steps joined by commas. A step may have a query, which overrides its parameters: `authorize?state=`
//! leaves `state` out, and `mcp?@accept=x` sets a header. `3 x refresh` repeats a step, and `refresh 1` presents the
//! first refresh token again.

use std::time::{Duration, SystemTime};

use base64::prelude::*;
use bytes::Bytes;
use grantlab::history::{Issuer, Reply, Request};
use grantlab::preset::resolve;
use grantlab::world::{Change, Origins, Site, World};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

/// The example of RFC 7636, appendix B.
pub const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";
const REDIRECT: &str = "http://127.0.0.1:7/callback";
const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
const ORIGINS: [&str; 4] = ["http://mcp.test", "http://a.test", "http://b.test", "http://stranger.test"];

pub struct Probe {
    pub world: World,
    pub now: SystemTime,
    /// The members of every successful reply so far, later ones on top.
    pub known: Value,
    /// Every refresh token that it has been given.
    pub refresh_tokens: Vec<String>,
    session: Option<String>,
}

pub struct Seen {
    pub status: u16,
    /// The status, the headers and the body, as sent.
    pub wire: String,
    pub json: Value,
    pub request: Request,
    pub reply: Reply,
    pub delay: Duration,
    pub keep_open: bool,
}

impl Seen {
    /// Whether the wire has each fragment, and none that starts with `!`.
    pub fn shows(&self, fragments: &[impl AsRef<str>]) -> bool {
        fragments.iter().map(AsRef::as_ref).all(|fragment| match fragment.strip_prefix('!') {
            Some(absent) => !self.wire.contains(absent),
            None => self.wire.contains(fragment),
        })
    }
}

type Pairs = Vec<(String, String)>;

impl Probe {
    pub fn new(overlay: &str) -> Self {
        Self::with_presets(&[], overlay)
    }

    pub fn with_presets(presets: &[String], overlay: &str) -> Self {
        let config = resolve(presets, &overlay.parse().unwrap()).unwrap_or_else(|error| panic!("{error}"));
        let [mcp, a, b, stranger] = ORIGINS.map(str::to_owned);
        let world = World::new(config, Origins { mcp, a, b, stranger }, 7);
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let known = world
            .pre_registered()
            .map_or(json!({}), |client| json!({"client_id": client.id, "client_secret": client.secret}));
        Self { world, now, known, refresh_tokens: Vec::new(), session: None }
    }

    pub fn get(&self, name: &str) -> String {
        self.known[name].as_str().unwrap_or_default().to_owned()
    }

    /// Plays a script and returns its last reply.
    pub fn play(&mut self, script: &str) -> Seen {
        script.split(", ").filter_map(|step| self.step(step)).collect::<Vec<_>>().pop().expect("a request")
    }

    #[track_caller]
    pub fn expect(&mut self, script: &str, fragments: &[&str]) -> Seen {
        let seen = self.play(script);
        assert!(seen.shows(fragments), "{script}: expected {fragments:?} in\n{}", seen.wire);
        seen
    }

    pub fn send(&mut self, method: &str, url: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Seen {
        let at = ORIGINS.iter().position(|origin| url.starts_with(origin)).unwrap_or_else(|| panic!("{url}"));
        let mut request = http::Request::builder().method(method).uri(url);
        for (name, value) in headers.iter().filter(|(_, value)| !value.is_empty()) {
            request = request.header(*name, *value);
        }
        let (received, request) = self.world.receive(Site::ALL[at], request.body(body.into()).unwrap());
        let answer = self.world.commit(received, self.now);
        let (head, body) = answer.response.into_parts();
        let mut wire = format!("HTTP {}\n", head.status.as_u16());
        let mut json: Value = serde_json::from_slice(&body).unwrap_or_default();
        for (name, value) in &head.headers {
            let value = String::from_utf8_lossy(value.as_bytes());
            wire += &format!("{name}: {value}\n");
            if name == "mcp-session-id" {
                self.session = Some(value.into_owned());
            } else if let Some((_, query)) = value.split_once('?').filter(|_| name == "location") {
                json = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
            }
        }
        wire += &String::from_utf8_lossy(&body);
        let (reply, delay, keep_open) = (answer.reply, answer.delay, answer.keep_open);
        Seen { status: head.status.as_u16(), wire, json, request, reply, delay, keep_open }
    }

    fn step(&mut self, step: &str) -> Option<Seen> {
        if let Some((times, step)) = step.split_once(" x ") {
            return (0..times.parse().unwrap()).filter_map(|_| self.step(step)).collect::<Vec<_>>().pop();
        }
        let (step, query) = step.split_once('?').unwrap_or((step, ""));
        let (verb, argument) = step.split_once(' ').unwrap_or((step, ""));
        let given: Pairs = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let change = match verb {
            "wait" => {
                self.now += Duration::from_secs(argument.parse().unwrap());
                return None;
            }
            "expire" => Change::ExpireAccessTokens,
            "state" => Change::StateLifetime(argument.parse().ok()),
            "withdraw" => Change::Revoke(serde_json::from_value(argument.into()).unwrap()),
            "migrate" => Change::Migrate(serde_json::from_value(argument.into()).unwrap()),
            "login" => return Some(self.play(&format!("authorize?{query}, exchange"))),
            "call" => return Some(self.play(&format!("mcp initialize, mcp tools/call?{query}"))),
            _ => return Some(self.request(verb, argument, &given)),
        };
        self.world.change(change);
        None
    }

    fn request(&mut self, verb: &str, argument: &str, given: &Pairs) -> Seen {
        let needs = |probe: &Self, name| probe.known[name].is_null();
        if !matches!(verb, "get" | "options" | "mcp" | "stream" | "discover") && needs(self, "token_endpoint") {
            self.play("discover");
        }
        if matches!(verb, "authorize" | "device") && needs(self, "client_id") {
            self.play("register");
        }
        let (code, device_code, resource) = (self.get("code"), self.get("device_code"), self.world.resource());
        let (grant, resource) = ("grant_type", ("resource", resource.as_str()));
        let seen = match verb {
            "get" | "options" => return self.http(&verb.to_uppercase(), argument, &[], given, String::new()),
            "mcp" => return self.mcp("POST", argument, given),
            "stream" => return self.mcp("GET", "", given),
            "discover" => self.discover(if argument == "b" { Issuer::B } else { Issuer::A }, given),
            "register" => self.register(given),
            "authorize" => {
                let (id, pkce) =
                    (self.get("client_id"), [("code_challenge", CHALLENGE), ("code_challenge_method", "S256")]);
                let own = [
                    ("response_type", "code"),
                    ("client_id", &id),
                    ("redirect_uri", REDIRECT),
                    ("state", "s"),
                    resource,
                ];
                let endpoint = self.get("authorization_endpoint");
                let joint = if endpoint.contains('?') { '&' } else { '?' };
                let url = format!("{endpoint}{joint}{}", form(&[&own[..], &pkce].concat(), given));
                self.http("GET", &url, &[], given, String::new())
            }
            "exchange" => {
                let own = [
                    (grant, "authorization_code"),
                    ("code", &code),
                    ("code_verifier", VERIFIER),
                    ("redirect_uri", REDIRECT),
                    resource,
                ];
                self.post("token_endpoint", &own, given)
            }
            "refresh" => {
                let token = argument
                    .parse::<usize>()
                    .map_or(self.get("refresh_token"), |nth| self.refresh_tokens[nth - 1].clone());
                self.post("token_endpoint", &[(grant, "refresh_token"), ("refresh_token", &token), resource], given)
            }
            "credentials" => self.post("token_endpoint", &[(grant, "client_credentials"), resource], given),
            "device" => self.post("device_authorization_endpoint", &[resource], given),
            "verify" => {
                let url = format!("{}?user_code={}", self.get("verification_uri"), self.get("user_code"));
                self.http("GET", &url, &[], given, String::new())
            }
            "poll" => {
                self.post("token_endpoint", &[(grant, DEVICE_GRANT), ("device_code", &device_code), resource], given)
            }
            "revoke" => self.post("revocation_endpoint", &[("token", &self.get(argument))], given),
            "introspect" => return self.post("introspection_endpoint", &[("token", &self.get(argument))], given),
            _ => panic!("no step `{verb}`"),
        };
        for (name, value) in seen.json.as_object().into_iter().flatten().filter(|_| seen.status < 400) {
            self.known[name] = value.clone();
        }
        self.refresh_tokens.extend(seen.json["refresh_token"].as_str().map(str::to_owned));
        seen
    }

    fn discover(&mut self, issuer: Issuer, given: &Pairs) -> Seen {
        let url = Url::parse(self.world.issuer_url(issuer)).unwrap();
        let (origin, tenant) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let first = format!("{origin}/.well-known/oauth-authorization-server{tenant}");
        match self.http("GET", &first, &[], given, String::new()) {
            found if found.status == 200 => found,
            _ => self.play(&format!("get {origin}{tenant}/.well-known/openid-configuration")),
        }
    }

    fn register(&mut self, given: &Pairs) -> Seen {
        let grant_types = ["authorization_code", "refresh_token", "client_credentials", DEVICE_GRANT];
        let body =
            json!({"redirect_uris": [REDIRECT], "grant_types": grant_types, "token_endpoint_auth_method": "none"});
        let (url, body) = (self.get("registration_endpoint"), overridden(body, given));
        (self.known["client_secret"], self.known["token_endpoint_auth_method"]) = (Value::Null, Value::Null);
        self.http("POST", &url, &[("content-type", "application/json")], given, body.to_string())
    }

    fn post(&mut self, endpoint: &str, own: &[(&str, &str)], given: &Pairs) -> Seen {
        let (id, secret) = (self.get("client_id"), self.get("client_secret"));
        let encoded: String = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{encoded}")));
        let (basic, in_form) = match self.known["token_endpoint_auth_method"] == "client_secret_basic" {
            true => (basic.as_str(), vec![]),
            false => ("", vec![("client_id", id.as_str()), ("client_secret", &secret)]),
        };
        let headers = [
            ("content-type", "application/x-www-form-urlencoded"),
            ("accept", "application/json"),
            ("authorization", basic),
        ];
        self.http("POST", &self.get(endpoint), &headers, given, form(&[own, &in_form].concat(), given))
    }

    fn mcp(&mut self, method: &str, rpc: &str, given: &Pairs) -> Seen {
        let params = match rpc {
            "initialize" => {
                json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "probe"}})
            }
            _ => json!({"name": "whoami"}),
        };
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": rpc, "params": overridden(params, given)}).to_string();
        let bearer = self.known["access_token"].as_str().map(|token| format!("Bearer {token}")).unwrap_or_default();
        let session = self.session.clone().unwrap_or_default();
        let headers = [
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            ("authorization", &bearer),
            ("mcp-session-id", &session),
        ];
        self.http(method, &self.world.mcp_url(), &headers, given, if rpc.is_empty() { String::new() } else { body })
    }

    fn http(&mut self, method: &str, url: &str, own: &[(&str, &str)], given: &Pairs, body: String) -> Seen {
        let given = given.iter().filter_map(|(name, value)| Some((name.strip_prefix('@')?, value.as_str())));
        self.send(method, url, &laid_over(&[own, &[("user-agent", "probe")]].concat(), given), body)
    }
}

fn laid_over<'a>(
    own: &[(&'a str, &'a str)],
    given: impl Iterator<Item = (&'a str, &'a str)>,
) -> Vec<(&'a str, &'a str)> {
    let given: Vec<_> = given.collect();
    let kept = own.iter().filter(|(name, _)| given.iter().all(|(other, _)| other != name));
    kept.chain(&given).copied().filter(|(_, value)| !value.is_empty()).collect()
}

fn form(own: &[(&str, &str)], given: &Pairs) -> String {
    let given =
        given.iter().filter(|(name, _)| !name.starts_with('@')).map(|(name, value)| (name.as_str(), value.as_str()));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(laid_over(own, given)).finish()
}

fn overridden(mut object: Value, given: &Pairs) -> Value {
    for (name, value) in given.iter().filter(|(name, _)| !name.starts_with('@')) {
        object[name] = serde_json::from_str(value).unwrap_or_else(|_| json!((!value.is_empty()).then_some(value)));
    }
    object
}
