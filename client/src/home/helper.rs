//! How the command has its token requests made by another process. It is no part of the library's interface.

use std::ffi::OsString;
use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::Home;
use crate::Settings;
use crate::grant::{Account, Delegate, Job};

#[doc(hidden)]
pub trait Helper: Debug + Send + Sync {
    /// Takes a request, which holds secrets, to [`serve_as_helper`], and returns the answer. Nothing means that the
    /// request was never handed over.
    fn ask(&self, request: Vec<u8>) -> BoxFuture<'static, Option<Vec<u8>>>;
}

/// It carries the settings, since the files may have changed since the caller read them.
#[derive(Serialize, Deserialize)]
struct Request {
    root: OsString,
    profile: Option<String>,
    name: String,
    settings: Settings,
    job: Job,
}

impl Home {
    #[doc(hidden)]
    pub fn with_helper(self, helper: Arc<dyn Helper>) -> Self {
        Self { helper: Some(helper), ..self }
    }
}

/// The request and the answer are one line each. Await [`settle`](crate::settle) afterwards, also after cancelling.
#[doc(hidden)]
pub async fn serve_as_helper(request: &[u8]) -> Option<Vec<u8>> {
    let Request { root, profile, name, settings, job } = serde_json::from_slice(request).ok()?;
    let server = Home { root: root.into(), profile, helper: None }.server_with(&name, settings);
    Some(job.run(server.account()).await)
}

pub(super) fn delegate(home: &Home) -> Option<Delegate> {
    let (helper, home) = (home.helper.clone()?, home.clone());
    Some(Arc::new(move |account: &Account, job| {
        let (root, profile) = (home.root.clone().into(), home.profile.clone());
        let (name, settings) = (account.name.to_string(), Settings::clone(&account.settings));
        match serde_json::to_vec(&Request { root, profile, name, settings, job }) {
            Ok(request) => helper.ask(request),
            Err(_) => Box::pin(async { None }),
        }
    }))
}
