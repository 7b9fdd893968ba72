//! Which scopes are advertised, granted and needed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::draft::Refused;
use crate::history::Refusal;

/// Which scopes are advertised, granted and needed. An empty list is left out of its document. The issuer knows every
/// scope that this table mentions.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct ScopesConfig {
    /// The `scope` of a 401's challenge.
    pub challenge: Vec<String>,
    /// The resource metadata's `scopes_supported`.
    pub resource: Vec<String>,
    /// The server metadata's `scopes_supported`.
    pub server: Vec<String>,
    /// What a request with no `scope` is granted.
    pub default: Vec<String>,
    /// Granted on top of what was asked for.
    pub added: Vec<String>,
    /// Left out of a grant without an error.
    pub withheld: Vec<String>,
    /// Asking for one of these gets `invalid_scope`, even if it is advertised.
    pub refused: Vec<String>,
    /// What becomes of a scope that the issuer does not know.
    pub unknown: UnknownScope,
    /// What becomes of an authorization request with no `scope`.
    pub missing: MissingScope,
    /// Needed for every MCP request.
    pub required: Vec<String>,
    /// Needed for a JSON-RPC method, such as `"tools/call"`.
    pub methods: BTreeMap<String, Vec<String>>,
    /// Needed for a tool. A name that is not `whoami` or `echo` adds a tool that answers as `whoami` does.
    pub tools: BTreeMap<String, Vec<String>>,
    /// Which scopes a 403 names.
    pub step_up: StepUp,
}

impl Default for ScopesConfig {
    fn default() -> Self {
        let list = |scopes: &str| words(scopes).map(str::to_owned).collect::<Vec<_>>();
        Self {
            challenge: Vec::new(),
            resource: list("mcp:read"),
            server: list("mcp:read mcp:write mcp:admin offline_access openid"),
            default: list("mcp:read"),
            added: Vec::new(),
            withheld: Vec::new(),
            refused: Vec::new(),
            unknown: UnknownScope::default(),
            missing: MissingScope::default(),
            required: Vec::new(),
            methods: BTreeMap::new(),
            tools: [("write".to_owned(), list("mcp:write")), ("admin".to_owned(), list("mcp:admin"))].into(),
            step_up: StepUp::default(),
        }
    }
}

/// What becomes of a scope that the issuer does not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnknownScope {
    /// `invalid_scope`.
    #[default]
    Refused,
    /// It is left out of the grant.
    Dropped,
    /// It is granted.
    Granted,
}

/// What becomes of an authorization request with no `scope`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MissingScope {
    /// It gets `scopes.default`.
    #[default]
    Default,
    /// `invalid_scope`.
    Refused,
    /// It gets a code whose exchange fails.
    DeadCode,
}

/// Which scopes a 403 names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StepUp {
    /// Those that the token has, and those that it lacks.
    #[default]
    Union,
    /// Only those that it lacks.
    Missing,
}

/// A token has one bit for each scope of its grant.
const MOST: usize = u64::BITS as usize;

impl ScopesConfig {
    /// What a request for `asked` is granted.
    pub(super) fn grant(&self, asked: Option<&str>) -> Result<Vec<String>, Refused> {
        if asked.is_none() && self.missing == MissingScope::Refused {
            return Err(invalid_scope("scope is missing"));
        }
        let asked: Vec<_> = asked.map_or(self.default.iter().map(String::as_str).collect(), |s| words(s).collect());
        let mut granted: Vec<String> = Vec::new();
        for scope in &asked {
            self.check_allowed(scope)?;
            if self.unknown == UnknownScope::Refused && !self.knows(scope) {
                return Err(invalid_scope(format!("{scope} is not a scope of this issuer")));
            }
        }
        let kept = asked.into_iter().filter(|scope| self.unknown == UnknownScope::Granted || self.knows(scope));
        for scope in kept.chain(self.added.iter().map(String::as_str)) {
            if !has(&self.withheld, scope) && !has(&granted, scope) {
                granted.push(scope.to_owned());
            }
            if granted.len() > MOST {
                return Err(invalid_scope(format!("a grant has at most {MOST} scopes")));
            }
        }
        Ok(granted)
    }

    /// The part of a grant that a refresh asks for, as a token's bits.
    pub(super) fn narrow(&self, granted: &[String], asked: Option<&str>) -> Result<u64, Refused> {
        let Some(asked) = asked else { return Ok(u64::MAX) };
        words(asked).try_fold(0, |bits, scope| {
            self.check_allowed(scope)?;
            match granted.iter().position(|granted| granted == scope) {
                Some(at) => Ok(bits | 1 << at),
                None if has(&self.withheld, scope) => Ok(bits),
                None => Err(invalid_scope(format!("{scope} is beyond the grant"))),
            }
        })
    }

    /// What an MCP request needs.
    pub(super) fn needed(&self, method: &str, tool: Option<&str>) -> impl Iterator<Item = &str> {
        let particular = self.methods.get(method).into_iter().chain(tool.and_then(|tool| self.tools.get(tool)));
        self.required.iter().chain(particular.flatten()).map(String::as_str)
    }

    fn check_allowed(&self, scope: &str) -> Result<(), Refused> {
        match has(&self.refused, scope) {
            true => Err(invalid_scope(format!("this client may not ask for {scope}"))),
            false => Ok(()),
        }
    }

    fn knows(&self, scope: &str) -> bool {
        let Self { challenge, resource, server, default, added, withheld, required, methods, tools, .. } = self;
        let lists = [challenge, resource, server, default, added, withheld, required];
        lists.into_iter().chain(methods.values()).chain(tools.values()).any(|list| has(list, scope))
    }
}

/// The scopes of a grant that a token's bits select.
pub(super) fn selected(granted: &[String], bits: u64) -> Vec<&str> {
    granted.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1).map(|(_, scope)| scope.as_str()).collect()
}

pub(super) fn words(scope: &str) -> impl Iterator<Item = &str> {
    scope.split(' ').filter(|word| !word.is_empty())
}

pub(super) fn has(list: &[String], item: &str) -> bool {
    list.iter().any(|listed| listed == item)
}

pub(super) fn invalid_scope(description: impl Into<String>) -> Refused {
    Refused::new(Refusal::Scope, "invalid_scope", description)
}
