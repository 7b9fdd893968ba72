//! The questions that rules about the protocol ask of a history.

use serde_json::Value;

use super::flow::Flow;
use super::{Judgement, Run};
use crate::history::{Endpoint, Exchange, Happening, Operation, Provision, Refusal, Request, Sender, Task};

impl<'a> Run<'a> {
    /// Whether the harness drove the client from its start. Only then does it mean anything that a request is missing.
    pub(super) fn is_whole(&self) -> bool {
        !self.history.operations.is_empty()
    }

    /// What the client itself sent to these endpoints, leaving out a web page's preflight.
    pub(super) fn sent(&self, endpoints: &'static [Endpoint]) -> impl Iterator<Item = &'a Exchange> + use<'a> {
        let own = |it: &&Exchange| it.by != Sender::Browser && it.request.method != "OPTIONS";
        self.history.exchanges.iter().filter(own).filter(|it| endpoints.contains(&it.request.endpoint))
    }

    /// The same, at addresses that serve those endpoints.
    pub(super) fn served(&self, endpoints: &'static [Endpoint]) -> impl Iterator<Item = &'a Exchange> + use<'a> {
        self.sent(endpoints).filter(|exchange| exchange.refusal() != Some(Refusal::NotFound))
    }

    /// Whether the client met a reply that the case had altered.
    pub(super) fn met_patch(&self, endpoint: Endpoint) -> bool {
        self.history.requests_to(endpoint).any(|it| it.delivered().is_some_and(|(_, reply)| reply.patched))
    }

    pub(super) fn was_given(&self, provision: Provision) -> bool {
        self.history.when(&Happening::Given(provision)).is_some()
    }

    pub(crate) fn tasks(&self, task: Task) -> impl Iterator<Item = &'a Operation> + use<'a> {
        self.history.operations.iter().filter(move |operation| operation.task == task)
    }

    /// Everything that was requested while an operation was under way, by its process or by the browser.
    pub(super) fn around(&self, operation: &Operation) -> impl Iterator<Item = &'a Exchange> + use<'a> {
        let process = operation.process;
        let meanwhile = self.history.between(operation.started, operation.end()).iter();
        meanwhile.filter(move |exchange| exchange.by == Sender::Browser || exchange.by.may_serve(process))
    }

    /// What the process behind an operation showed to its user.
    pub(super) fn shown_by(&self, operation: &Operation) -> &'a str {
        let outputs = &self.history.outputs;
        let found = outputs.binary_search_by_key(&operation.process.born, |output| output.process.born);
        found.map_or("", |index| &outputs[index].log.text)
    }
}

impl Judgement {
    /// Each of these requests exercises the rule. `fault` completes a sentence that begins with its sender.
    pub(super) fn each<'a>(
        &mut self,
        exchanges: impl IntoIterator<Item = &'a Exchange>,
        mut fault: impl FnMut(&'a Exchange) -> Option<String>,
    ) {
        for exchange in exchanges {
            self.exercised = true;
            if let Some(fault) = fault(exchange) {
                return self.broken(format!("{} {fault}.", exchange.by), [exchange.arrived]);
            }
        }
    }

    /// The same for authorization requests, where the sentence begins "The authorization request".
    pub(super) fn each_flow<'a>(
        &mut self,
        flows: impl IntoIterator<Item = Flow<'a>>,
        mut fault: impl FnMut(&Flow<'a>) -> Option<String>,
    ) {
        for flow in flows {
            self.exercised = true;
            if let Some(fault) = fault(&flow) {
                return self.broken(format!("The authorization request {fault}."), [flow.authorize.arrived]);
            }
        }
    }
}

impl Exchange {
    /// The members of the reply, or null.
    pub(super) fn answer(&self) -> &Value {
        self.reply().map_or(&Value::Null, |reply| &reply.json)
    }

    /// The status that reached the client.
    pub(super) fn status(&self) -> Option<u16> {
        Some(self.delivered()?.1.status)
    }

    /// The JSON object that reached the client with a success.
    pub(super) fn document(&self) -> Option<&Value> {
        Some(self.answer()).filter(|json| json.is_object() && matches!(self.status(), Some(200..300)))
    }

    /// A quoted parameter of the reply's challenge, as a world writes them.
    pub(super) fn challenged(&self, name: &str) -> Option<&str> {
        let header = self.delivered()?.1.headers.get("www-authenticate")?;
        header.split_once(&format!(" {name}=\""))?.1.split('"').next()
    }

    /// Where the reply redirected the client.
    pub(super) fn redirected_to(&self) -> Option<url::Url> {
        let location = self.reply()?.headers.get("location").filter(|_| matches!(self.status(), Some(300..400)))?;
        url::Url::parse(&self.request.address()).ok()?.join(location).ok()
    }
}

impl Request {
    /// Its URL without the query.
    pub(crate) fn address(&self) -> String {
        format!("{}{}", self.origin, self.path)
    }

    /// A field of its form. An empty one counts as absent (RFC 6749 §3.2).
    pub(super) fn field(&self, name: &str) -> Option<&str> {
        self.form.get(name).filter(|value| !value.is_empty())
    }

    pub(super) fn posts(&self, media_type: &str) -> bool {
        let given = self.headers.get("content-type").and_then(|value| value.split(';').next());
        self.method == "POST" && given.is_some_and(|given| given.trim().eq_ignore_ascii_case(media_type))
    }

    pub(super) fn posts_form(&self) -> bool {
        self.posts("application/x-www-form-urlencoded")
    }

    /// In how many ways it authenticates its client.
    pub(super) fn proofs(&self) -> usize {
        let scheme = self.headers.get("authorization").and_then(|value| value.split(' ').next());
        let basic = scheme.filter(|scheme| scheme.eq_ignore_ascii_case("basic"));
        [basic, self.field("client_secret"), self.field("client_assertion")].iter().flatten().count()
    }

    pub(super) fn names_client(&self) -> bool {
        self.proofs() > 0 || self.field("client_id").is_some()
    }
}

/// The strings of a JSON list.
pub(super) fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
