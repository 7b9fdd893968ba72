//! A login that was begun on the page. Its callback passes the same check as any other, in `finish_login`.

use std::future::pending;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::checker::Checker;
use crate::error::{Error, Result, error};
use crate::store::Access;
use crate::{DeviceLogin, Flow, Listener, OAuthSettings, PendingLogin, Stray};

/// Dropping it gives the login up.
pub(super) struct SignIn {
    progress: watch::Receiver<Option<Progress>>,
    pub(super) inbox: Inbox,
    task: JoinSet<()>,
}

/// What the page shows of a login that has not succeeded.
#[derive(Clone, Serialize)]
#[serde(tag = "stage", rename_all = "kebab-case")]
pub(super) enum Progress {
    /// The browser goes to the URL, and comes back to the dashboard.
    Redirect {
        url: String,
    },
    /// The browser ends at the client's own redirect URI, from where it may have to be pasted.
    Paste {
        url: String,
    },
    Device {
        url: String,
        code: String,
    },
    Failed {
        message: String,
        /// The token that was stored then. Another means that a login has worked since.
        #[serde(skip)]
        access: Option<Access>,
    },
}

/// Takes callbacks for one login.
#[derive(Clone)]
pub(super) struct Inbox(mpsc::Sender<(String, Answer)>);

/// How the login ended, with its server's name; or why the callback is not its own.
type Answer = oneshot::Sender<Result<Result<String>, Stray>>;

enum Way {
    Browser(Box<PendingLogin>, Option<Listener>),
    Device(Box<DeviceLogin>),
}

impl SignIn {
    /// Nothing is returned if the login needs no person, and so is done already.
    pub(super) async fn begin(checker: Arc<Checker>, callback_url: &str) -> Result<Option<Self>> {
        let server = &checker.server;
        let oauth = &server.settings().oauth;
        let way = match oauth.flow {
            Flow::ClientCredentials => {
                server.login_as_client().await?;
                return checker.check().await.map(|_| None);
            }
            Flow::Device => Way::Device(Box::new(server.begin_device_login().await?)),
            Flow::Browser if may_redirect_to(callback_url, oauth) => {
                Way::Browser(Box::new(server.begin_login(callback_url).await?), None)
            }
            Flow::Browser => {
                let listener = server.listen().await?;
                Way::Browser(Box::new(server.begin_login(listener.redirect_uri()).await?), Some(listener))
            }
        };
        let (report, progress) = watch::channel(Some(way.prompt()));
        let ((inbox, callbacks), mut task) = (mpsc::channel(4), JoinSet::new());
        task.spawn(async move {
            let (outcome, answer) = way.finish(&checker, callbacks).await;
            // A token is worth nothing until the server has taken it.
            let outcome = match outcome {
                Ok(()) => checker.check().await.map(|_| checker.server.name().to_owned()),
                Err(error) => Err(error),
            };
            match &outcome {
                Ok(name) => tracing::info!("signed in to {name}"),
                Err(error) => tracing::warn!("the sign-in to {} failed: {error}", checker.server.name()),
            }
            let failed = |error: &Error| Progress::Failed { message: error.to_string(), access: checker.access() };
            report.send_replace(outcome.as_ref().err().map(failed));
            drop(answer.map(|answer| answer.send(Ok(outcome))));
        });
        Ok(Some(Self { progress, inbox: Inbox(inbox), task }))
    }

    pub(super) fn progress(&self, checker: &Checker) -> Option<Progress> {
        let is_outdated = |it: &Progress| matches!(it, Progress::Failed { access, .. } if *access != checker.access());
        self.progress.borrow().clone().filter(|progress| !is_outdated(progress))
    }

    /// Ends the login's task, and with it any listener, so that the next login can have the port.
    pub(super) async fn give_up(mut self) {
        self.task.shutdown().await;
    }
}

/// Finishes the login that this callback answers, and returns its server's name. The others go on waiting.
pub(super) async fn deliver(callback: &str, inboxes: Vec<Inbox>) -> Result<String> {
    let mut complaint = "no sign-in is waiting for that answer; it may have expired, so sign in again".to_owned();
    for Inbox(inbox) in inboxes {
        let (answer, verdict) = oneshot::channel();
        let _ = inbox.send((callback.to_owned(), answer)).await;
        match verdict.await {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(Stray::State)) | Err(_) => {}
            Ok(Err(stray)) => complaint = stray.to_string(),
        }
    }
    Err(error!(Refused, "{complaint}"))
}

impl Way {
    fn prompt(&self) -> Progress {
        match self {
            Self::Browser(login, None) => Progress::Redirect { url: login.authorization_url().to_owned() },
            Self::Browser(login, Some(_)) => Progress::Paste { url: login.authorization_url().to_owned() },
            Self::Device(login) => Progress::Device {
                url: login.verification_uri_complete().unwrap_or(login.verification_uri()).to_owned(),
                code: login.user_code().to_owned(),
            },
        }
    }

    async fn finish(
        self,
        checker: &Checker,
        callbacks: mpsc::Receiver<(String, Answer)>,
    ) -> (Result<()>, Option<Answer>) {
        match self {
            Self::Device(login) => {
                drop(callbacks);
                (checker.server.finish_device_login(*login).await, None)
            }
            Self::Browser(login, mut listener) => {
                let callback = await_callback(&login, listener.as_mut(), callbacks).await;
                if let Some(listener) = listener {
                    listener.close().await;
                }
                match callback {
                    Some((callback, answer)) => (checker.server.finish_login(*login, &callback).await, answer),
                    None => (Err(error!(Refused, "the browser did not come back in time")), None),
                }
            }
        }
    }
}

async fn await_callback(
    login: &PendingLogin,
    mut listener: Option<&mut Listener>,
    mut callbacks: mpsc::Receiver<(String, Answer)>,
) -> Option<(String, Option<Answer>)> {
    while !login.is_expired() {
        let heard = async {
            match &mut listener {
                Some(listener) => listener.callback(login).await,
                None => pending().await,
            }
        };
        tokio::select! {
            callback = heard => return Some((callback, None)),
            Some((callback, answer)) = callbacks.recv() => match login.accepts(&callback) {
                Ok(()) => return Some((callback, Some(answer))),
                Err(stray) => drop(answer.send(Err(stray))),
            },
            () = tokio::time::sleep(super::TICK) => {}
        }
    }
    None
}

/// Whoever has set a redirect has an issuer that takes no other.
fn may_redirect_to(callback_url: &str, oauth: &OAuthSettings) -> bool {
    match &oauth.redirect_uri {
        Some(uri) => uri == callback_url,
        None => oauth.redirect_port == 0 && oauth.redirect_host == OAuthSettings::default().redirect_host,
    }
}
