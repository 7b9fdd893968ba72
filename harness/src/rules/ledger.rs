//! The life of each token: who was given it, who showed it, and whether it is known to be spent.
//!
//! A correct client must send a refresh token again when the reply was lost, so a repeat alone proves nothing. A token
//! is *spent* only on proof of receipt: someone has shown a token that could only have come from a reply which also
//! carried its successor. Nor can a request that is sent while the first is unanswered be a retry after a loss, if that
//! first reply then arrives.

use std::time::Duration;

// The keys are our own serial numbers, so no client can make them collide.
use rustc_hash::{FxBuildHasher, FxHashMap as HashMap};

use crate::history::{
    Endpoint, Exchange, Happening, History, Moment, Operation, Party, Process, Secret, SecretKind, Sender,
};

pub(crate) struct Ledger<'a> {
    history: &'a History,
    /// The first request to carry each secret.
    first_shown: HashMap<Secret, &'a Exchange>,
    /// The replies that carried each secret.
    carriers: HashMap<Secret, Vec<&'a Exchange>>,
    /// For each spent refresh token, the last exchange that may be the one whose reply was received.
    spent: HashMap<Secret, &'a Exchange>,
    /// The refreshes that rotated each token, and whose replies were written whole.
    answered: HashMap<Secret, Vec<&'a Exchange>>,
    operations: HashMap<Process, Vec<&'a Operation>>,
}

/// A refresh token that was presented after it was spent.
pub(crate) struct Replay<'a> {
    pub token: Secret,
    pub spending: &'a Exchange,
    pub repeat: &'a Exchange,
}

impl<'a> Ledger<'a> {
    pub fn new(history: &'a History) -> Self {
        let room = 2 * history.exchanges.len();
        let mut first_shown = HashMap::with_capacity_and_hasher(room, FxBuildHasher);
        let mut carriers = HashMap::<_, Vec<_>>::with_capacity_and_hasher(room, FxBuildHasher);
        for exchange in &history.exchanges {
            for (secret, _) in &exchange.request.secrets {
                first_shown.entry(*secret).or_insert(exchange);
            }
            for secret in exchange.reply().iter().flat_map(|reply| &reply.issued) {
                carriers.entry(*secret).or_default().push(exchange);
            }
        }
        let mut operations = HashMap::<_, Vec<_>>::default();
        history
            .operations
            .iter()
            .for_each(|operation| operations.entry(operation.process).or_default().push(operation));

        let mut ledger = Self {
            history,
            first_shown,
            carriers,
            spent: HashMap::default(),
            answered: HashMap::default(),
            operations,
        };
        for exchange in &history.exchanges {
            let (Some(token), Some(reply)) = (rotated_by(exchange), exchange.reply()) else { continue };
            if exchange.delivered().is_some() {
                ledger.answered.entry(token).or_default().push(exchange);
            }
            let proofs = reply.issued.iter().filter_map(|secret| ledger.received_with(*secret, token));
            let earliest = proofs.chain(ledger.spent.get(&token).copied()).min_by_key(|proof| proof.arrived);
            ledger.spent.extend(earliest.map(|proof| (token, proof)));
        }
        ledger
    }

    /// Every presentation of a spent refresh token to its issuer.
    pub fn replays(&self) -> impl Iterator<Item = Replay<'a>> {
        self.history.exchanges.iter().filter_map(|repeat| {
            let token = presented_by(repeat)?;
            let proved = self.spent.get(&token).copied().filter(|spending| spending.arrived < repeat.arrived);
            let spending = proved.or_else(|| self.overtaken_by(repeat, token))?;
            Some(Replay { token, spending, repeat })
        })
    }

    pub fn is_spent(&self, token: Secret) -> bool {
        self.spent.contains_key(&token)
    }

    /// The first reply to carry a secret.
    pub fn origin(&self, secret: Secret) -> Option<&'a Exchange> {
        self.carriers.get(&secret)?.first().copied()
    }

    /// The code exchange that a token descends from.
    pub fn grant_of(&self, token: Secret) -> Option<&'a Exchange> {
        let mut origin = self.origin(token)?;
        while origin.request.endpoint == Endpoint::Refresh {
            let parent = self.origin(origin.request.secret(SecretKind::Refresh)?)?;
            origin = Some(parent).filter(|parent| parent.arrived < origin.arrived)?;
        }
        Some(origin)
    }

    /// Whether this request is the first to carry an access token that a refresh issued.
    pub fn is_first_use(&self, exchange: &Exchange) -> bool {
        exchange.request.secret(SecretKind::Access).is_some_and(|token| {
            self.first_shown[&token].arrived == exchange.arrived
                && self.origin(token).is_some_and(|origin| origin.request.endpoint == Endpoint::Refresh)
        })
    }

    /// The operations that were under way when a request arrived, and that its sender may have served.
    pub fn operations_behind(&self, exchange: &Exchange) -> impl Iterator<Item = &'a Operation> {
        let (own, any) = match exchange.by {
            Sender::Process(process) => (self.operations.get(&process), &[][..]),
            Sender::Browser => (None, &[][..]),
            Sender::Daemon(_) | Sender::Replica(_) | Sender::Unknown => (None, &self.history.operations[..]),
        };
        let arrived = exchange.arrived;
        own.into_iter().flatten().copied().chain(any).filter(move |operation| operation.spans(arrived))
    }

    /// When a request's sender was killed or shut down, if that was after the request.
    pub fn sender_ended(&self, exchange: &Exchange) -> Option<Moment> {
        let mut later = self.history.events_between(exchange.arrived, Moment::NEVER).iter();
        let is_it = |what: &Happening| matches!(what, Happening::Killed(it) | Happening::Stopped(it) if exchange.by.may_be(*it));
        later.find(|event| is_it(&event.what)).map(|event| event.at)
    }

    /// The rotation of this token that was unanswered when `repeat` arrived, and whose sender then got its reply.
    fn overtaken_by(&self, repeat: &Exchange, token: Secret) -> Option<&'a Exchange> {
        /// One call that has waited this long may take its request for lost.
        const A_TIMEOUT: Duration = Duration::from_secs(5);

        self.answered.get(&token)?.iter().copied().find(|first| {
            let overlaps = first.arrived < repeat.arrived && repeat.arrived < first.end();
            let is_retry = || {
                let mut calls = self.operations_behind(repeat);
                first.by == repeat.by
                    && repeat.arrived.at - first.arrived.at >= A_TIMEOUT
                    && calls.next().is_some_and(|call| call.spans(first.arrived))
                    && calls.next().is_none()
            };
            overlaps && self.sender_ended(first).is_none_or(|ended| ended > first.end()) && !is_retry()
        })
    }

    /// If `secret` was shown, and each reply that it can have come from replaced `token`: the last of those.
    fn received_with(&self, secret: Secret, token: Secret) -> Option<&'a Exchange> {
        let shown = self.first_shown.get(&secret)?.arrived;
        let mut sources = self.carriers[&secret].iter().filter(|it| it.delivered().is_some_and(|(at, _)| at < shown));
        sources.try_fold(None, |_, source| (rotated_by(source) == Some(token)).then_some(Some(*source)))?
    }
}

/// The refresh token that a refresh presented to its own issuer.
pub(crate) fn presented_by(exchange: &Exchange) -> Option<Secret> {
    let request = &exchange.request;
    let is_refresh = request.endpoint == Endpoint::Refresh && exchange.by != Sender::Browser;
    request.secret(SecretKind::Refresh).filter(|token| is_refresh && request.party == Party::Issuer(token.issuer))
}

/// The refresh token that a refresh presented, if the answer carried a different one.
pub(crate) fn rotated_by(exchange: &Exchange) -> Option<Secret> {
    presented_by(exchange).filter(|token| exchange.issued(SecretKind::Refresh).is_some_and(|new| new != *token))
}
