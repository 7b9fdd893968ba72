//! The user's part in a login: take the URL that the client offers, visit it, and bring the redirect back.

use std::time::Duration;

use url::Url;

use super::Driver;
use crate::history::{Endpoint, Happening, Name, Outcome, Process, Task};
use crate::plan::{Action, Browser, Step};
use crate::target::browser;

/// A listener owes a stray request no answer. This is shorter than a login may be idle.
const STRAY_PATIENCE: Duration = Duration::from_secs(1);

/// How far the browser of one login has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Browsing {
    /// No URL has been offered yet.
    Awaited,
    /// The plan will say when to visit the URL, which may not have been offered yet.
    Deferred(Option<String>),
    Visiting,
    /// The client has been given the redirect.
    CalledBack,
    /// The visit led to no redirect.
    DeadEnd,
}

/// What a browser has done for the operation with this id.
pub(super) enum Progress {
    Visited(usize, Option<Url>),
    Fetched,
}

impl Driver<'_> {
    /// Visits the URL if the process is logging in. A call that wants a browser has asked for a login, and may wait for
    /// one for ever.
    pub(super) async fn offered(&mut self, process: Process, url: String, launched: bool) {
        self.note(Happening::Offered { process, url: url.clone(), launched });
        let mut flights = self.flights.iter_mut().filter(|flight| flight.process == process);
        match flights.next() {
            Some(_) if self.visited.contains(&url) || self.target.file.has("one-shot") => {}
            Some(flight) if matches!(flight.browsing, Browsing::Deferred(_)) => {
                flight.browsing = Browsing::Deferred(Some(url));
            }
            Some(flight) if flight.task == Task::Login => {
                let id = flight.id;
                self.visit(id, url);
            }
            Some(flight) if flight.task == Task::Call => {
                self.kill(process, Outcome::NeedsLogin("it began a login by itself".to_owned())).await;
            }
            _ => {}
        }
    }

    /// Lets the deferred logins of this name go on. Returns their ids.
    pub(super) fn resume_logins(&mut self, name: Name) -> Vec<usize> {
        let mut deferred = Vec::new();
        for flight in self.flights.iter_mut().filter(|flight| flight.process.name == name) {
            if let Browsing::Deferred(url) = &mut flight.browsing {
                deferred.push((flight.id, url.take()));
                flight.browsing = Browsing::Awaited;
            }
        }
        for (id, url) in &deferred {
            url.iter().for_each(|url| self.visit(*id, url.clone()));
        }
        deferred.into_iter().map(|(id, _)| id).collect()
    }

    /// Enters the code of each device login that the server has begun.
    pub(super) fn approve_devices(&mut self) {
        let awaited = self.flights.iter().filter(|it| it.task == Task::DeviceLogin && it.browsing == Browsing::Awaited);
        let stage = self.handle.stage();
        let visit_for = |id: usize| {
            let mut exchanges = stage.history.during(&stage.history.operations[id]);
            let reply = &exchanges.rfind(|it| it.request.endpoint == Endpoint::Device)?.delivered()?.1.json;
            let page = reply["verification_uri"].as_str().or(reply["verification_url"].as_str())?;
            Some((id, Url::parse_with_params(page, [("user_code", reply["user_code"].as_str()?)]).ok()?))
        };
        let visits: Vec<_> = awaited.filter_map(|flight| visit_for(flight.id)).collect();
        drop(stage);
        visits.into_iter().for_each(|(id, url)| self.visit(id, url.into()));
    }

    pub(super) fn browsed(&mut self, progress: Progress) {
        let Progress::Visited(id, redirect) = progress else { return };
        let Some(flight) = self.flights.iter_mut().find(|flight| flight.id == id) else { return };
        flight.browsing = match (&redirect, flight.browser) {
            (None, _) => Browsing::DeadEnd,
            (Some(_), Some(Browser::Patient)) => Browsing::Visiting,
            (Some(_), _) => Browsing::CalledBack,
        };
        let (process, habit, Some(mut url)) = (flight.process, flight.browser, redirect) else { return };
        self.target.login_turns.observe(&url, self.launcher.port);
        if habit == Some(Browser::OtherPath) {
            url.set_path("/elsewhere");
        }
        let stray = habit.and_then(|habit| stray_before(habit, &url));
        let again = (habit == Some(Browser::Twice)).then(|| url.clone());
        for url in stray.iter().chain([&url]).chain(&again) {
            self.note(Happening::CalledBack { process, url: url.to_string() });
        }
        if self.target.file.has("loopback") && !self.plan.needs.iter().any(|need| need == "paste") {
            self.browsers.spawn(async move {
                if let Some(stray) = stray {
                    let _ = tokio::time::timeout(STRAY_PATIENCE, browser::fetch(&stray)).await;
                }
                browser::fetch(&url).await;
                if let Some(again) = again {
                    browser::reload(again).await;
                }
                Progress::Fetched
            });
        } else if let Some(member) = self.member(process) {
            member.session.callback(url.as_str());
        }
    }

    /// Lets another world log in, if this one has no more logins after this step.
    pub(super) fn pass_login_turn(&mut self, index: usize) {
        let logs_in = |step: &Step| matches!(step.action, Action::Login(_) | Action::StartLogin(_));
        let is_done = || !self.plan.steps[index + 1..].iter().any(logs_in);
        if self.login_turn.is_some() && is_done() && self.flights.iter().all(|it| it.task != Task::Login) {
            self.login_turn = None;
        }
    }

    fn visit(&mut self, id: usize, url: String) {
        self.flights.iter_mut().filter(|flight| flight.id == id).for_each(|it| it.browsing = Browsing::Visiting);
        self.visited.insert(url.clone());
        let handle = self.handle.clone();
        self.browsers.spawn(async move { Progress::Visited(id, browser::authorize(&handle, &url).await) });
    }
}

/// The request that comes to the listener ahead of the real redirect.
fn stray_before(habit: Browser, redirect: &Url) -> Option<Url> {
    let forged: &[(&str, &str)] = match habit {
        Browser::FaviconFirst => return redirect.join("/favicon.ico").ok(),
        Browser::WrongStateFirst => &[("code", "forged"), ("state", "of-another-login")],
        Browser::ForgedErrorFirst => &[("error", "access_denied"), ("state", "of-another-login")],
        Browser::RepeatedParameterFirst => &[("code", "forged"), ("code", "forged-too")],
        Browser::Twice | Browser::OtherPath | Browser::Patient => return None,
    };
    let kept = redirect.query_pairs().filter(|(name, _)| name != "code" && forged.iter().all(|(it, _)| name != it));
    let mut stray = redirect.clone();
    stray.query_pairs_mut().clear().extend_pairs(forged).extend_pairs(kept);
    Some(stray)
}
