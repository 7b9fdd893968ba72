//! Random races. A plan is a login and a few episodes; each episode ends a token and then races or idles processes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::{BoxedStrategy, Union, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sha2::{Digest, Sha256};

use super::{Action, Lifespan, Likeness, Names, Plan, Step, StorePoint, Who};
use crate::history::{Call, Expiry, Name};
use crate::net::{Point, Subject};
use crate::world::{Migration, Revocation};

/// Makes the plans of one seed.
#[derive(Clone, Copy, Debug)]
pub struct Generator {
    /// The seed.
    pub seed: u64,
    /// How many processes each plan may use; from 2 to 8 if none.
    pub processes: Option<usize>,
}

impl Generator {
    /// The plan with this number. It depends on nothing else, so that shards agree.
    pub fn plan(self, number: u64) -> Plan {
        let seed = Sha256::digest([self.seed.to_le_bytes(), number.to_le_bytes()].concat());
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        let processes = match self.processes {
            Some(count) => Just(count).boxed(),
            None => prop_oneof![4 => Just(2), 4 => Just(3), 2 => 4..=8usize].boxed(),
        };
        let strategy = (processes, migration()).prop_flat_map(|(count, migration)| plan(Cast { count, migration }));
        let tree = strategy.new_tree(&mut TestRunner::new_with_rng(Config::default(), rng));
        let title = format!("Generated plan {number} of seed {}", self.seed);
        let mut plan = Plan { title, ..tree.expect("these strategies reject nothing").current() };
        // Only the first server migrates, and it would then share issuer B with the second.
        if seed[0] < ON_TWO_SERVERS && !plan.steps.iter().any(|step| matches!(step.action, Action::Migrate(_))) {
            let [issuer, origin] = [1, 2].map(|at| if seed[at] % 2 == 0 { Likeness::Same } else { Likeness::Other });
            plan.add_server(issuer, origin);
        }
        plan
    }
}

/// What the steps of one plan have in common.
#[derive(Clone, Copy, Debug)]
struct Cast {
    count: usize,
    /// One kind for each plan, so that issuer B keeps one identity.
    migration: Migration,
}

/// Each is waited out, and a run lasts as long as its longest plan. This is more than any one episode has.
const MOST_BY_CLOCK: usize = 4;

/// Of 256 plans, how many get a second MCP server.
const ON_TWO_SERVERS: u8 = 40;

type Steps = BoxedStrategy<Vec<Step>>;

fn plan(cast: Cast) -> impl Strategy<Value = Plan> {
    let episode = prop_oneof![
        6 => overlap(cast),
        2 => handover(cast),
        1 => oversleep(cast),
        3 => stale_copy(cast),
        2 => stampede(cast),
        2 => mishap(cast),
        2 => upheaval(cast),
        1 => at_the_store(cast),
    ];
    let lifespan = select(&[Lifespan::Live, Lifespan::Live, Lifespan::New, Lifespan::Mixed][..]);
    let switches = (rotation(), prop::bool::weighted(0.15), prop::bool::weighted(0.25));
    (lifespan, switches, warm_up(cast), vec(episode, 1..=3)).prop_map(|(processes, switches, warm_up, episodes)| {
        let login = Action::Login(Name::nth(0)).into();
        let mut steps: Vec<Step> = [login].into_iter().chain(warm_up).chain(episodes.concat()).collect();
        let by_clock = steps.iter_mut().filter(|step| step.action == Action::Expire(Expiry::ByClock));
        by_clock.skip(MOST_BY_CLOCK).for_each(|step| step.action = Action::Expire(Expiry::AtServer));
        let mut plan = Plan { processes, steps, ..Plan::default() };
        let (rotation, jwt, sse) = switches;
        plan.set_world("token", "rotation", rotation);
        if jwt {
            plan.set_world("token", "format", "jwt");
        }
        if sse {
            plan.set_world("mcp", "answer", "sse");
        }
        plan
    })
}

fn rotation() -> impl Strategy<Value = &'static str> {
    let graces =
        &["grace-one-generation", "grace-timed", "grace-access-only", "grace-same-response", "grace-spent-token"];
    prop_oneof![8 => Just("revoke-family"), 3 => Just("refuse"), 2 => select(&["none", "echo"][..]), 4 => select(&graces[..])]
}

fn migration() -> impl Strategy<Value = Migration> {
    use Migration::*;
    select(&[OtherOrigin, OtherOrigin, OtherTenant, Impostor, TokenEndpoint, Reorder, Grow][..])
}

/// Long-lived processes that call now hold a copy of the first pair.
fn warm_up(cast: Cast) -> Steps {
    let calls = |warm: Vec<bool>| (0..warm.len()).filter(|index| warm[*index]).map(Name::nth).map(call).collect();
    vec(any::<bool>(), cast.count).prop_map(calls).boxed()
}

/// One refresh is held while the others wake, and things go wrong meanwhile.
fn overlap(cast: Cast) -> Steps {
    let gate = prop_oneof![
        3 => Just(hold(Subject::Refresh, Point::BeforeCommit)),
        3 => Just(hold(Subject::Refresh, Point::AfterCommit)),
        1 => Just(hold(Subject::FirstUse, Point::BeforeCommit)),
    ];
    let meanwhile = vec((any::<prop::sample::Index>(), interference(cast)), 0..=2);
    (expire(), gate, arrivals(cast), meanwhile)
        .prop_map(|(expire, gate, mut arrivals, meanwhile)| {
            for (place, steps) in meanwhile {
                let place = 1 + place.index(arrivals.len());
                arrivals.splice(place..place, steps);
            }
            [vec![expire, gate], arrivals, vec![Action::Release(Subject::Any).into()]].concat()
        })
        .boxed()
}

/// The lock passes to a waiter that must refresh too, and then one more process arrives.
fn handover(cast: Cast) -> Steps {
    let ending = prop_oneof![
        Just((Point::BeforeCommit, vec![Action::Fail(Subject::Refresh).into()])),
        Just((Point::BeforeCommit, vec![Action::Kill(Who::Holder).into()])),
        // The waiter looks only once the holder has met the refusal, or chance would decide what it finds in the store.
        expire().prop_map(|expire| {
            let moves = [Action::Pause(Who::Waiter), Action::Advance(Subject::Refresh), Action::Resume(Who::All)];
            (Point::AfterCommit, [expire].into_iter().chain(moves.map(Step::from)).collect())
        }),
    ];
    (expire(), order(cast), ending)
        .prop_map(|(expire, names, (point, ending))| {
            let before = vec![expire, hold(Subject::Refresh, point), start_call(names[0]), start_call(names[1])];
            let after = vec![start_call(names[2 % names.len()]), Action::Release(Subject::Any).into()];
            [before, ending, after].concat()
        })
        .boxed()
}

/// A waiter gets the lock only after the holder's new token has ended too, and then one more process arrives.
fn oversleep(cast: Cast) -> Steps {
    (expire(), expire(), order(cast))
        .prop_map(|(first, second, names)| {
            let (gate, open) = (hold(Subject::Refresh, Point::AfterCommit), Step::from(Action::Release(Subject::Any)));
            let (pause, resume) = (Action::Pause(Who::Waiter).into(), Action::Resume(Who::All).into());
            let before = vec![first, gate.clone(), start_call(names[0]), start_call(names[1]), pause, open.clone()];
            [before, vec![second, gate, resume, start_call(names[2 % names.len()]), open]].concat()
        })
        .boxed()
}

/// One process idles while a peer rotates, then has to refresh.
fn stale_copy(cast: Cast) -> Steps {
    (order(cast), vec(expire(), 1..=2), prop::option::of(expire()))
        .prop_map(|(names, rotations, last)| {
            let rotations = rotations.into_iter().flat_map(|expire| [expire, call(names[1])]);
            [call(names[0])].into_iter().chain(rotations).chain(last).chain([call(names[0])]).collect()
        })
        .boxed()
}

/// Everyone meets one expiry, with no gate to order them.
fn stampede(cast: Cast) -> Steps {
    let everyone = Action::Call(Names::Many((0..cast.count).map(Name::nth).collect()));
    (expire(), times()).prop_map(move |(expire, times)| vec![expire, Step::from(everyone.clone()).times(times)]).boxed()
}

/// A refresh, or the discovery before it, meets a passing fault with no one else about.
fn mishap(cast: Cast) -> Steps {
    let trap = prop_oneof![
        5 => (spoil(), point(), 1..=2u16).prop_map(|(step, point, times)| step.at(point).times(times)),
        1 => (1..=3u16).prop_map(|times| Step::from(Action::Fail(Subject::Metadata)).times(times)),
    ];
    (expire(), trap, name(cast), name(cast))
        .prop_map(|(expire, trap, first, second)| {
            vec![expire, trap, call(first), Action::Release(Subject::Any).into(), call(second)]
        })
        .boxed()
}

/// The grant or the issuer changes between calls, and someone may log in again.
fn upheaval(cast: Cast) -> Steps {
    let change = prop_oneof![
        5 => Just(Step::from(Action::Migrate(cast.migration))),
        2 => revoke(),
        1 => name(cast).prop_map(|name| Action::Logout(name).into()),
        1 => name(cast).prop_map(|name| Action::Restart(Who::Named(name)).into()),
    ];
    let remedy = prop_oneof![
        2 => Just(None),
        3 => name(cast).prop_map(|name| Some(Action::Login(name).into())),
        1 => Just(Some(Action::Migrate(Migration::Back).into())),
    ];
    (change, expire(), name(cast), remedy, name(cast))
        .prop_map(|(change, expire, first, remedy, second)| {
            [change, expire, call(first)].into_iter().chain(remedy).chain([call(second)]).collect()
        })
        .boxed()
}

/// A refresh is held, killed or failed at a store call. The points are those that most clients have.
fn at_the_store(cast: Cast) -> Steps {
    let (tokens, lock) = (StorePoint::TOKEN_FILE, StorePoint::LOCK_FILE);
    let of_tokens = vec![(Call::Open, tokens), (Call::Read, tokens), (Call::Rename, tokens), (Call::Write, tokens)];
    let others = [
        (Call::Open, lock),
        (Call::Lock, lock),
        (Call::Unlock, lock),
        (Call::Remove, lock),
        (Call::Write, "*"),
        (Call::Sync, "*"),
    ];
    let point = |places: Vec<(Call, &'static str)>| {
        (select(places), order(cast), 1..=3u16).prop_map(|((call, file), names, nth)| {
            let nth =
                std::num::NonZeroU16::new(nth).filter(|nth| nth.get() > 1 && matches!(call, Call::Open | Call::Read));
            (StorePoint { call: Some(call), file: Some(file.to_owned()), nth, ..StorePoint::each(names[0]) }, names[1])
        })
    };
    let anywhere = [&of_tokens[..], &others].concat();
    let held = (point(anywhere.clone()), any::<bool>()).prop_map(|((point, peer), overlaps)| {
        let (name, gate) = (point.process, overlaps.then(|| hold(Subject::Refresh, Point::BeforeCommit)));
        let steps = [Action::HoldAt(point).into(), call(name)].into_iter().chain(gate);
        steps.chain([start_call(peer), Action::Proceed(Who::All).into()]).collect::<Vec<_>>()
    });
    let killed = point(anywhere)
        .prop_map(|(point, peer)| vec![Action::KillAt(point.clone()).into(), call(point.process), call(peer)]);
    let failed = point(of_tokens).prop_map(|(point, peer)| {
        let (name, ends) = (point.process, Action::Restart(Who::Named(point.process)));
        vec![Action::FailAt(point).into(), call(name), ends.into(), call(peer)]
    });
    (expire(), prop_oneof![2 => held, 1 => killed, 1 => failed])
        .prop_map(|(expire, steps)| [vec![expire], steps, vec![Action::Release(Subject::Any).into()]].concat())
        .boxed()
}

/// What can happen while a refresh is held.
fn interference(cast: Cast) -> Steps {
    let one = |weight: u32, step: BoxedStrategy<Step>| (weight, step.prop_map(|step| vec![step]).boxed());
    let fixed = |weight: u32, action: Action| one(weight, Just(action.into()).boxed());
    // A process of its own, as a user's second terminal would be.
    let user = Name::nth(cast.count);
    let suspended = (select(&[Who::Holder, Who::Waiter][..]), name(cast)).prop_map(|(who, name)| {
        let (pause, advance) = (Action::Pause(who), Action::Advance(Subject::Any));
        vec![pause.into(), advance.into(), start_call(name), Action::Resume(Who::All).into()]
    });
    Union::new_weighted(vec![
        one(5, spoil()),
        fixed(3, Action::Kill(Who::Holder)),
        fixed(1, Action::Kill(Who::Waiter)),
        fixed(1, Action::Restart(Who::Holder)),
        one(1, select(vec![Action::Cancel(Who::Holder), Action::HangUp(Who::Holder)]).prop_map(Step::from).boxed()),
        fixed(2, Action::Advance(Subject::Any)),
        (2, suspended.boxed()),
        one(2, expire()),
        fixed(2, Action::Login(user)),
        fixed(2, Action::Logout(user)),
        fixed(3, Action::Migrate(cast.migration)),
        one(1, revoke()),
    ])
    .boxed()
}

/// At least two processes wake, one after another.
fn arrivals(cast: Cast) -> Steps {
    (order(cast), 2..=cast.count, vec(times(), cast.count))
        .prop_map(|(names, count, times)| {
            names.into_iter().zip(times).take(count).map(|(name, times)| start_call(name).times(times)).collect()
        })
        .boxed()
}

fn spoil() -> BoxedStrategy<Step> {
    let fail = select(&[429, 500, 502, 503][..]).prop_map(|status| {
        let mut step = Step::from(Action::Fail(Subject::Refresh));
        step.options.status = Some(status);
        step
    });
    prop_oneof![Just(Action::Drop(Subject::Refresh).into()), fail].boxed()
}

fn expire() -> BoxedStrategy<Step> {
    prop_oneof![3 => Just(Expiry::AtServer), 2 => Just(Expiry::ByClock)]
        .prop_map(|how| Action::Expire(how).into())
        .boxed()
}

fn revoke() -> BoxedStrategy<Step> {
    select(&[Revocation::Grant, Revocation::Grant, Revocation::Session][..])
        .prop_map(|what| Action::Revoke(what).into())
        .boxed()
}

fn point() -> impl Strategy<Value = Point> {
    select(&[Point::BeforeCommit, Point::AfterCommit][..])
}

fn times() -> impl Strategy<Value = u16> {
    prop_oneof![5 => Just(1), 1 => 2..=4u16]
}

fn name(cast: Cast) -> impl Strategy<Value = Name> {
    (0..cast.count).prop_map(Name::nth)
}

fn order(cast: Cast) -> impl Strategy<Value = Vec<Name>> {
    Just((0..cast.count).map(Name::nth).collect::<Vec<_>>()).prop_shuffle()
}

pub(super) fn call(name: Name) -> Step {
    Action::Call(Names::One(name)).into()
}

pub(super) fn start_call(name: Name) -> Step {
    Action::StartCall(Names::One(name)).into()
}

pub(super) fn hold(subject: Subject, point: Point) -> Step {
    Step::from(Action::Hold(subject)).at(point)
}
