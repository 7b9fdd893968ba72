//! The last step of a login: trading its code for tokens, and saving them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use crate::Secret;
use crate::error::Result;
use crate::grant::Account;
use crate::grant::save::{PATIENCE, Unsaved, persist, to_the_end};
use crate::oauth::{DEVICE_GRANT, Issued, TokenReply};
use crate::store::{Access, Lease, Login};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::grant) struct Redemption {
    pub(super) login: Login,
    pub(super) code: Code,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Code {
    Authorization { code: Secret, verifier: Secret, redirect_uri: String },
    Device(Secret),
}

#[derive(Serialize, Deserialize)]
pub(in crate::grant) enum Redeemed {
    Saved(Access),
    NotIssued(TokenReply),
}

impl Redemption {
    /// It makes one request: a second use of a code may revoke what the first one got.
    pub(in crate::grant) async fn run(self, account: &Account) -> Result<Redeemed> {
        let account = account.clone();
        to_the_end(async move {
            match self.request(&account).await {
                TokenReply::Issued(issued) => {
                    let tokens = NewGrant { issued_at: account.now(), account, login: self.login, issued };
                    persist(tokens, PATIENCE).await.map(Redeemed::Saved)
                }
                reply => Ok(Redeemed::NotIssued(reply)),
            }
        })
        .await
    }

    async fn request(&self, account: &Account) -> TokenReply {
        let Login { binding, client, metadata } = &self.login;
        let reveal = |secret| Some(account.http.redactor().reveal(secret));
        let resource = account.resource(Some(binding));
        let (step, mut fields) = match &self.code {
            Code::Authorization { code, verifier, redirect_uri } => (
                "the code exchange",
                vec![
                    ("grant_type", Some("authorization_code")),
                    ("code", reveal(code)),
                    ("code_verifier", reveal(verifier)),
                    ("redirect_uri", Some(redirect_uri.as_str())),
                ],
            ),
            Code::Device(code) => ("the poll", vec![("grant_type", Some(DEVICE_GRANT)), ("device_code", reveal(code))]),
        };
        fields.push(("resource", resource.as_deref()));
        account.caller(client).request_token(metadata, step, &fields).await
    }
}

struct NewGrant {
    account: Account,
    login: Login,
    issued: Issued,
    issued_at: f64,
}

impl Unsaved for NewGrant {
    type Saved = Access;

    /// A person has consented, so this outwaits any refresh that holds the lock.
    async fn save(&mut self) -> Result<Access> {
        let mut lease = std::pin::pin!(Lease::take(&*self.account.store, Instant::now() + PATIENCE.in_all));
        let mut lease = match timeout(NOTICEABLE, &mut lease).await {
            Ok(lease) => lease?,
            Err(_) => {
                tracing::warn!("the login will be saved when another process lets go of the lock");
                lease.await?
            }
        };
        save(&self.account, &mut lease, &self.login, &self.issued, self.issued_at).await
    }

    async fn abandon(self) {}
}

pub(super) async fn save(
    account: &Account,
    lease: &mut Lease,
    login: &Login,
    issued: &Issued,
    at: f64,
) -> Result<Access> {
    lease.update(|record| record.logged_in(login, issued, at)).await?;
    // The wanted scopes stay, so that the next login does not undo a step-up.
    account.note(|notes| notes.doubted_client = None).await;
    lease.record().grant()?.map(|grant| grant.access().clone()).ok_or_else(|| account.logged_out())
}

const NOTICEABLE: Duration = Duration::from_secs(3);
