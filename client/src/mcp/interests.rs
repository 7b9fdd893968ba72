//! What a caller has asked to be kept informed of. It outlasts a session, and a change of settings.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::Message;

/// Clones share their state.
#[derive(Clone, Default)]
pub(crate) struct Interests {
    pub(super) resources: watch::Sender<BTreeSet<String>>,
    log_level: watch::Sender<Option<Value>>,
    /// The lists of which a host holds a copy that it believes to be current.
    lists: watch::Sender<BTreeSet<&'static str>>,
}

impl Interests {
    /// Takes note of a request that has been granted.
    pub(crate) fn note(&self, request: &Message) {
        let params = || request.params::<Value>().unwrap_or_default();
        let uri = || params()["uri"].as_str().unwrap_or_default().to_owned();
        match request.method.as_deref().unwrap_or_default() {
            "resources/subscribe" => self.resources.send_modify(|uris| uris.extend([uri()])),
            "resources/unsubscribe" => self.resources.send_modify(|uris| drop(uris.take(&uri()))),
            "logging/setLevel" => drop(self.log_level.send_replace(Some(params()))),
            // A host without a handshake gets no notification that it has not subscribed to.
            _ => request.list().filter(|_| request.own_revision().is_none()).into_iter().for_each(|it| self.hold(it)),
        }
    }

    /// Notes that the host has a copy of `tools`, `prompts` or `resources`.
    pub(crate) fn hold(&self, list: &'static str) {
        self.lists.send_modify(|lists| lists.extend([list]));
    }

    pub(crate) fn holds(&self, list: &str) -> bool {
        self.lists.borrow().contains(list)
    }

    pub(crate) fn holds_a_list(&self) -> bool {
        !self.lists.borrow().is_empty()
    }

    /// The notifications that make a host fetch its lists again, but for the `current` ones. It gets no second one
    /// until it has.
    pub(crate) fn outdate_lists(&self, current: &[&str]) -> Vec<Message> {
        let mut notifications = Vec::new();
        self.lists.send_modify(|lists| {
            let (kept, outdated): (_, BTreeSet<_>) = lists.iter().partition(|list| current.contains(list));
            let changed = |list| Message::notification(&format!("notifications/{list}/list_changed"), None);
            (*lists, notifications) = (kept, outdated.into_iter().map(changed).collect());
        });
        notifications
    }

    /// The methods and parameters that tell a new session.
    pub(super) fn requests(&self) -> Vec<(&'static str, Value)> {
        let level = self.log_level.borrow().clone().map(|params| ("logging/setLevel", params));
        let subscribe = |uri: &String| ("resources/subscribe", json!({ "uri": uri }));
        level.into_iter().chain(self.resources.borrow().iter().map(subscribe)).collect()
    }
}

impl Message {
    /// Whether it changes what the server is to send unasked.
    pub(crate) fn is_subscription(&self) -> bool {
        ["logging/setLevel", "resources/subscribe", "resources/unsubscribe"].iter().any(|method| self.is(method))
    }

    /// Which list it asks for, by the name of that list's capability.
    pub(crate) fn list(&self) -> Option<&'static str> {
        let (list, _) = self.method.as_deref().filter(|method| method.ends_with("/list"))?.split_once('/')?;
        ["tools", "prompts", "resources"].into_iter().find(|known| *known == list)
    }
}
