//! The load on an issuer: connections that each follow their own chain of refresh tokens.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use crate::login::RUNTIME;

const CONNECTIONS: usize = 16;

#[derive(Clone)]
pub struct Chain {
    http: Client,
    token_url: String,
    /// The form of its next refresh, with the token first.
    form: Vec<(&'static str, String)>,
}

/// Starts a chain on each connection. `grant` gives a token response, with the client's credentials added.
pub fn chains(token_url: &str, grant: impl AsyncFn(&Client) -> Result<Value>) -> Result<Vec<Chain>> {
    let chain = |_| {
        let http = Client::builder()
            .user_agent("bench")
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let granted = RUNTIME.block_on(grant(&http))?;
        ensure!(granted["refresh_token"].is_string(), "the grant has no refresh token");
        let given = ["refresh_token", "client_id", "client_secret", "resource"].into_iter();
        let form = given.filter_map(|name| Some((name, granted[name].as_str()?.to_owned())));
        let form = form.chain([("grant_type", "refresh_token".to_owned())]).collect();
        Ok(Chain { http, token_url: token_url.to_owned(), form })
    };
    (0..CONNECTIONS).map(chain).collect()
}

/// Makes this many refreshes in all, each of which must succeed.
pub fn follow(chains: Vec<Chain>, count: u32) -> Result<Vec<Chain>> {
    let each = count / chains.len() as u32;
    let follow = |mut chain: Chain| async move {
        for _ in 0..each {
            chain.refresh().await?;
        }
        anyhow::Ok(chain)
    };
    RUNTIME.block_on(RUNTIME.spawn(try_join_all(chains.into_iter().map(follow))))?
}

impl Chain {
    pub async fn refresh(&mut self) -> Result<()> {
        let reply = json(self.http.post(&self.token_url).form(&self.form)).await?;
        reply["access_token"].as_str().context("the reply has no access token")?;
        if let Some(successor) = reply["refresh_token"].as_str() {
            successor.clone_into(&mut self.form[0].1);
        }
        Ok(())
    }
}

pub async fn json(request: RequestBuilder) -> Result<Value> {
    let response = request.send().await?;
    ensure!(response.status().is_success(), "{}: {}", response.status(), response.text().await?);
    Ok(response.json().await?)
}
