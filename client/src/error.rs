//! What went wrong, sorted by who can put it right.

use http::HeaderValue;
use serde::{Deserialize, Serialize};

use crate::text::printable;

/// The result of anything that can fail here.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that says what happened and what to do. It holds no secret and no control character.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<String>,
    advice: Option<Box<(String, String)>>,
    /// The `WWW-Authenticate` lines, if this is the MCP server's 401.
    #[serde(skip)]
    challenge: Option<Vec<HeaderValue>>,
}

impl Error {
    /// An error of this kind. Control characters are taken out of the message.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: printable(message.as_ref()), cause: None, advice: None, challenge: None }
    }

    /// Who can put it right.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether only a new login helps. The message then names the command.
    pub fn needs_login(&self) -> bool {
        matches!(self.kind, ErrorKind::LoginNeeded(_))
    }

    /// The key and the value of the setting that the message names as the cure, such as `oauth.issuer`.
    pub fn advice(&self) -> Option<(&str, &str)> {
        self.advice.as_deref().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub(crate) fn advising(self, key: &str, value: &str) -> Self {
        Self { advice: Some(Box::new((key.to_owned(), printable(value)))), ..self }
    }

    /// The only way to name the login command, so hosts can rely on it to mean that a login is needed.
    pub(crate) fn login_needed(reason: LoginReason, server: &str, cause: &str, command: &str) -> Self {
        let error =
            Self::new(ErrorKind::LoginNeeded(reason), format!("{server} needs a login: {cause}. Run: {command}"));
        Self { cause: Some(printable(cause)), ..error }
    }

    /// The message without the advice to log in.
    pub(crate) fn cause(&self) -> &str {
        self.cause.as_ref().unwrap_or(&self.message)
    }

    /// Changes the text that may quote a server. A command to paste and the store's paths are left whole.
    pub(crate) fn map_text(self, change: impl Fn(&str) -> String) -> Self {
        let cause = self.cause.as_deref().map(&change);
        let message = match (self.kind, self.cause.as_deref().zip(cause.as_deref())) {
            (ErrorKind::Disabled | ErrorKind::Store, _) => self.message,
            (_, Some((before, after))) => self.message.replacen(before, after, 1),
            (_, None) => change(&self.message),
        };
        // A value that has lost a secret would be a wrong setting.
        let advice = self.advice.filter(|advice| change(&advice.1) == advice.1);
        Self { message, cause, advice, ..self }
    }

    pub(crate) fn with_challenge(self, challenge: Vec<HeaderValue>) -> Self {
        Self { challenge: Some(challenge), ..self }
    }

    /// What the MCP server asked for, if this error is its 401.
    pub(crate) fn challenge(&self) -> Option<&[HeaderValue]> {
        self.challenge.as_deref()
    }
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A person has to log in.
    LoginNeeded(LoginReason),
    /// The configuration, or an argument, is wrong.
    Config,
    /// The server is switched off in the configuration.
    Disabled,
    /// A stored file is damaged, or the store cannot be locked or written.
    Store,
    /// A server is unreachable, slow or failing. Trying later may help.
    Unavailable,
    /// A firewall or a login wall answered in the server's place.
    Blocked,
    /// A server broke a security rule, so the client went no further.
    Untrusted,
    /// A server, or the user, said no.
    Refused,
    /// A server's answer makes no sense, or is past a limit.
    Protocol,
}

/// Why a login is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LoginReason {
    /// No token is stored.
    LoggedOut,
    /// The access token has ended, and no refresh token came with it.
    Expired,
    /// The issuer no longer accepts the refresh token.
    RefreshDead,
    /// The MCP server refuses even a token that was just issued.
    TokenRefused,
    /// The MCP server now names another issuer.
    IssuerChanged,
    /// The stored tokens were granted for another URL.
    UrlChanged,
    /// The client that the grant belongs to is not on record.
    ClientMissing,
    /// The MCP server wants a scope that was not asked for.
    MoreScope,
}

/// An [`Error`] of the named kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;
