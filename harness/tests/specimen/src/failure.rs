//! The two ways in which an operation fails.

/// Why an operation failed.
#[derive(Debug)]
pub enum Failure {
    /// Only a person can put this right.
    NeedsLogin(String),
    /// Anything else. Trying again may help.
    Error(String),
}

/// The result of an operation.
pub type Outcome<T> = Result<T, Failure>;

/// Fails with an error.
pub fn fail<T>(message: impl Into<String>) -> Outcome<T> {
    Err(Failure::Error(message.into()))
}

/// Fails with a request to log in.
pub fn needs_login<T>(message: impl Into<String>) -> Outcome<T> {
    Err(Failure::NeedsLogin(message.into()))
}

impl Failure {
    /// What to tell the user, before it is cleaned.
    pub fn message(&self) -> &str {
        let (Self::NeedsLogin(message) | Self::Error(message)) = self;
        message
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::Error(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}
