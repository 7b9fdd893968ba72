use super::{Judge, in_short, plan, rule_with, script, target};
use crate::history::{Expiry, Name};
use crate::judge::basics::{Basics, Health, Scope};
use crate::judge::{Attempt, Recordings, Wanted};
use crate::plan::{Action, Lifespan, Plan};
use crate::target::TargetFile;
use crate::world::Revision;

/// A client, as far as the ladder can tell.
#[derive(Clone, Copy)]
struct Model {
    margin: Option<f64>,
    on_401: bool,
    on_401_when_new: bool,
    /// The seconds between being asked and acting.
    start: f64,
    /// A key that the world must have for it to refresh.
    refreshes_with: Option<&'static str>,
    uses_proxy: bool,
    /// What else it does in a call of its first attempts.
    habit: &'static str,
}

const SOUND: Model = Model {
    margin: Some(0.0),
    on_401: true,
    on_401_when_new: true,
    start: 0.01,
    refreshes_with: None,
    uses_proxy: true,
    habit: "",
};
const ALL: Scope =
    Scope { revision: Revision::V20251125, at_server: true, by_clock: true, names: true, store: false, advice: true };

impl Model {
    fn play(self, target: &TargetFile, Wanted { plan, attempt, .. }: &Wanted) -> String {
        let can = self.refreshes_with.is_none_or(|key| plan.world.contains_key(key));
        let staged = f64::from(plan.staging.margin.or(target.margin).unwrap_or(0)) + 1.0;
        let mut left = plan.config(&toml::Table::new()).unwrap().token.lifetime as f64;
        let (mut items, mut token, mut expired, mut is_new) = (Vec::new(), 0, false, true);
        for step in &plan.steps {
            let name = step.actors().first().map_or(String::new(), Name::to_string);
            match step.action {
                Action::Login(_) if plan.uses_names() && !self.uses_proxy => {
                    items.push("a logs-in; a fails".to_owned())
                }
                Action::Login(_) => (token, _) = (1, items.push("a logs-in; a redeems AT1 RT1; a works".to_owned())),
                Action::Expire(how) => {
                    (expired, left) = (true, if how == Expiry::ByClock { staged - 1.0 } else { left })
                }
                _ if token == 0 => items.push("a calls; a asks".to_owned()),
                _ => {
                    left -= self.start;
                    let habit = if *attempt == Attempt::First { self.habit } else { "" };
                    items.push(format!("{name} calls; wait {}; {habit}", self.start));
                    let due = self.margin.is_some_and(|margin| left <= margin);
                    let hears =
                        if is_new || plan.processes == Lifespan::New { self.on_401_when_new } else { self.on_401 };
                    let refused = !(due && can) && (expired || left <= 0.0);
                    items.extend(refused.then(|| format!("{name} uses AT{token} 401")));
                    if can && (due || refused && hears) {
                        items.push(format!("{name} refreshes RT{token} AT{0} RT{0}", token + 1));
                        (token, expired, left) = (token + 1, false, 3600.0);
                    }
                    let end =
                        if expired { format!("{name} asks") } else { format!("{name} uses AT{token}; {name} works") };
                    (is_new, _) = (false, items.push(end));
                }
            }
        }
        items.join("; ")
    }

    fn climb(self, target: &TargetFile, scope: Scope) -> (Basics, usize) {
        let (mut recordings, mut probes) = (Recordings::default(), 0);
        loop {
            if let Some(basics) = Basics::climb(target, scope, &mut recordings) {
                return (basics, probes);
            }
            for wanted in recordings.take_wanted() {
                let recorded =
                    script::record(&wanted.plan, &format!("a sends CLIENT1 a /; {}", self.play(target, &wanted)));
                recordings.add(wanted, recorded);
                probes += 1;
            }
        }
    }

    /// The form in which a case with these keys runs, or its result if it does not.
    fn stage(self, target_keys: &str, id: &str, keys: &str) -> Result<Plan, String> {
        let target = target(target_keys);
        let basics = self.climb(&target, ALL).0;
        Judge { target: &target, basics: &basics }.stage(id, plan(keys)).map_err(|case| in_short(&case))
    }
}

const AT_SERVER: &str = "steps = [{ login = 'a' }, { expire = 'at-server' }]";
const BY_CLOCK: &str = "steps = [{ login = 'a' }, { expire = 'by-clock' }]";
const DEAF: Model = Model { on_401_when_new: false, ..SOUND };
const NEVER: Model = Model { margin: None, on_401: false, ..DEAF };

#[test]
fn the_margin_is_measured_however_slow_the_client_and_whatever_its_target_says() {
    for margin in [0, 30, 60, 120, 300, 900] {
        for (start, declared) in [(0.01, ""), (3.5, ""), (0.01, "margin = 60"), (1.5, "margin = 300")] {
            let staged = Model { margin: Some(margin.into()), start, ..SOUND }.stage(declared, "id", BY_CLOCK);
            assert_eq!(staged.unwrap().staging.margin, Some(margin), "{start} {declared}");
        }
    }
    let measured = |margin, declared| Model { margin, ..SOUND }.stage(declared, "id", BY_CLOCK).unwrap().staging.margin;
    assert_eq!(
        [measured(Some(240.0), "margin = 240"), measured(None, "margin = 60"), measured(Some(1e9), "")],
        [Some(240), Some(0), None]
    );
    assert_eq!([5.0, 10.0].map(|margin| measured(Some(margin), "")), [Some(5), Some(10)]);
    assert!(measured(Some(240.0), "").is_some_and(|margin| margin.abs_diff(240) <= 4));
}

#[test]
fn a_run_tries_only_the_rungs_that_it_has_use_for() {
    let probes = |keys: &str, scope| SOUND.climb(&target(keys), scope).1;
    let scope_of = |keys| {
        let mut scope = Scope::default();
        [keys, ""].into_iter().for_each(|keys| scope.include(&plan(keys)));
        scope
    };
    let names = "world.names.a = 'https://a.test'";
    assert_eq!(
        [probes("", scope_of("")), probes("", scope_of(names)), probes("lacks = ['https-proxy']", scope_of(names))],
        [1, 2, 1]
    );
    assert_eq!([probes("", scope_of(AT_SERVER)), probes("", scope_of(BY_CLOCK)), probes("", ALL)], [3, 5, 7]);
    assert_eq!(
        [probes("lacks = ['refresh']", scope_of(BY_CLOCK)), probes("lacks = ['long-lived']", scope_of(AT_SERVER))],
        [1, 2]
    );
    assert_eq!(
        [
            probes("margin = 60\nexpiry = 'by-clock'", Scope::default()),
            probes("expiry = 'by-clock'", scope_of(AT_SERVER))
        ],
        [1, 5]
    );
    assert_eq!(probes("", Scope { revision: Revision::V20250326, ..scope_of(names) }), 1);
    assert_eq!(DEAF.climb(&target(""), scope_of(AT_SERVER)).1, 5);
}

#[test]
fn tokens_expire_in_the_way_that_the_client_knows_unless_the_case_is_about_the_other() {
    let expiry = |model: Model, target: &str, keys: &str| model.stage(target, "id", keys).unwrap().expiry;
    assert_eq!([expiry(SOUND, "", AT_SERVER), expiry(DEAF, "", "")], [None, None]);
    assert_eq!(expiry(DEAF, "", AT_SERVER), Some(Expiry::ByClock));
    assert_eq!(expiry(Model { on_401: false, ..SOUND }, "", AT_SERVER), Some(Expiry::ByClock));
    assert_eq!(expiry(SOUND, "expiry = 'by-clock'", AT_SERVER), Some(Expiry::ByClock));
    assert_eq!(expiry(DEAF, "", &format!("proves = ['refresh.on-401']\n{AT_SERVER}")), Some(Expiry::AtServer));
    assert_eq!(expiry(DEAF, "", &format!("expiry = 'at-server'\n{BY_CLOCK}")), Some(Expiry::AtServer));
}

#[test]
fn a_rung_that_fails_is_the_cause_of_what_it_blocks() {
    assert_eq!(NEVER.stage("", "id", BY_CLOCK).unwrap_err(), "inconclusive refresh/run-out");
    assert_eq!(NEVER.stage("", "id", AT_SERVER).unwrap_err(), "inconclusive refresh/on-401");
    assert!(NEVER.stage("", "id", "").is_ok() && NEVER.stage("", "refresh/on-401", AT_SERVER).is_ok());
    assert!(Model { margin: Some(0.0), ..NEVER }.stage("", "id", BY_CLOCK).is_ok());
    assert!(Model { on_401: true, ..NEVER }.stage("", "id", AT_SERVER).is_ok());
    assert!(Model { on_401_when_new: true, ..NEVER }.stage("", "id", AT_SERVER).is_ok());

    let causes =
        |model: Model, keys: &str, scope| model.climb(&target(keys), scope).0.causes(scope, &target(keys)).join(" ");
    assert_eq!(
        [causes(SOUND, "", ALL), causes(DEAF, "", ALL), causes(NEVER, "", ALL)],
        ["", "refresh/on-401", "refresh/on-401 refresh/run-out"]
    );
    assert_eq!(
        [causes(DEAF, "expiry = 'by-clock'", ALL), causes(DEAF, "", Scope { at_server: false, ..ALL })],
        ["", ""]
    );

    let unproxied = Model { uses_proxy: false, ..SOUND };
    assert_eq!(unproxied.stage("", "id", "world.names.a = 'https://a.test'").unwrap_err(), "inconclusive");
    assert!(unproxied.stage("", "id", "").is_ok() && SOUND.stage("", "id", "world.names.a = 'https://a.test'").is_ok());

    let broken = Model { habit: "a fails", ..SOUND };
    assert_eq!(broken.stage("", "id", "").unwrap_err(), "inconclusive transport/plain-login");
    let failures = broken.climb(&target(""), ALL).0.failures;
    assert_eq!(
        (failures[0].id.as_str(), failures[0].reason.as_deref()),
        ("transport/plain-login", Some("a's call failed."))
    );
}

#[test]
fn a_failure_that_a_failed_rung_may_explain_is_not_blamed_on_the_fence() {
    let target = target("");
    let basics = DEAF.climb(&target, ALL).0;
    let judged = |keys: &str| {
        let ruling = rule_with(Judge { target: &target, basics: &basics }, &plan(keys), &["login a; a closes; a asks"]);
        in_short(&ruling.case("id", &plan(keys), false))
    };
    assert_eq!([judged(AT_SERVER), judged(BY_CLOCK)], ["inconclusive refresh/on-401", "fail fence.grant-survives"]);
}

#[test]
fn races_are_staged_where_the_client_can_find_its_issuer() {
    for key in ["server-metadata", "issuer"] {
        let model = Model { refreshes_with: Some(key), margin: Some(60.0), ..SOUND };
        let staged = model.stage("", "id", BY_CLOCK).unwrap();
        assert!(staged.world.contains_key(key) && staged.world == staged.control && staged.staging.margin == Some(60));
        assert!(model.stage("", "refresh/run-out", BY_CLOCK).unwrap().world.is_empty());
        assert_eq!(
            model.stage("", "id", &format!("vendors = ['linear']\n{BY_CLOCK}")).unwrap_err(),
            "inconclusive refresh/run-out"
        );
        assert_eq!(model.climb(&target(""), ALL).0.causes(ALL, &target("")).len(), 2);
    }
}

#[test]
fn a_crash_or_a_hang_in_a_probe_leaves_a_trace_and_blocks_nothing() {
    let basics = |habit| Model { habit, ..SOUND }.climb(&target(""), ALL).0;
    for crash in ["a crashes", "a dies"] {
        assert_eq!(basics(crash).failures.iter().map(in_short).collect::<Vec<_>>(), ["fail process.no-crash"]);
        assert!(Model { habit: crash, ..SOUND }.stage("", "id", BY_CLOCK).is_ok());
    }
    assert_eq!(
        (basics("a hangs").notes, basics("a hangs").failures),
        (vec!["A call hung while the basics were tried.".into()], vec![])
    );
}

#[test]
fn the_ladder_shows_a_clients_kind_and_its_habits() {
    let target = target("");
    let applies = |habit, feature: &str| {
        let basics = Model { habit, ..SOUND }.climb(&target, Scope::default()).0;
        let plan = plan(&format!("needs = ['{feature}']"));
        Judge { target: &target, basics: &basics }.not_applicable("id", &plan, Revision::default()).is_none()
    };
    assert_eq!(
        [applies("", "event-stream"), applies("a listens", "event-stream"), applies("", "tool-call")],
        [false, true, true]
    );

    let judged = |habit, keys: &str, script| {
        let basics = Model { habit, ..SOUND }.climb(&target, Scope::default()).0;
        rule_with(Judge { target: &target, basics: &basics }, &plan(keys), &[script]).breaches.len()
    };
    let (prints, proves) = ("login a; a prints RT1", "proves = ['secrets.not-in-output']");
    assert_eq!(
        [judged("", "", prints), judged("a prints AT1", "", prints), judged("a prints AT1", proves, prints)],
        [1, 0, 1]
    );
    assert_eq!(judged("a sends AT1 stranger /", "", "a sends AT1 stranger /"), 1);
}

#[test]
fn the_doctor_and_the_report_say_what_was_found() {
    let said = |model: Model, keys: &str| {
        let basics = model.climb(&target(keys), ALL).0;
        let doubts = basics.rungs.iter().filter(|rung| rung.health == Health::Doubtful);
        [doubts.flat_map(|rung| rung.details.clone()).collect::<Vec<_>>().join("\n"), basics.notes.join("\n")]
    };
    assert_eq!(said(SOUND, ""), ["", ""]);
    for (model, keys, advice, note) in [
        (
            Model { margin: Some(300.0), ..SOUND },
            "margin = 180",
            "`margin = 300`",
            "300 s before a token expires, not 180 s",
        ),
        (Model { margin: Some(1e9), ..SOUND }, "", "even a token with", ""),
        (DEAF, "", "expire by the clock instead", "since the client fails refresh/on-401"),
        (Model { on_401: true, ..NEVER }, "", "that this spoils", ""),
        (NEVER, "margin = 60", "lacks = [\"refresh\"]", ""),
        (
            Model { refreshes_with: Some("issuer"), ..SOUND },
            "",
            "only where the MCP server's origin",
            "only where the MCP server's origin",
        ),
        (Model { uses_proxy: false, ..SOUND }, "", "`https-proxy`", ""),
    ] {
        let [details, notes] = said(model, keys);
        assert!(
            details.contains(advice) && notes.contains(note) && notes.is_empty() == note.is_empty(),
            "{details}\n{notes}"
        );
    }
}

#[test]
fn a_probe_expects_nothing_and_has_no_closing_calls() {
    let mut recordings = Recordings::default();
    assert!(Basics::climb(&target(""), ALL, &mut recordings).is_none());
    let probe = recordings.take_wanted().remove(0).plan;
    assert!(probe.staging.probe && probe.expect == Some(crate::history::Expect::Either));
    assert!(probe.title.contains("login"));
}

#[test]
fn a_refresh_after_a_401_says_nothing_of_the_margin() {
    let margin = |model: Model| model.stage("margin = 60", "id", BY_CLOCK).unwrap().staging.margin;
    assert_eq!(margin(Model { margin: None, start: 70.0, ..SOUND }), Some(0));
}

#[test]
fn a_doubt_that_a_failed_rung_explains_names_it_and_is_confirmed_if_it_rests_on_a_deadline() {
    let target = target("");
    let basics = DEAF.climb(&target, ALL).0;
    let judged = |keys: &str, scripts: &[&str]| {
        let plan = plan(&format!("{keys}\n{AT_SERVER}"));
        in_short(&rule_with(Judge { target: &target, basics: &basics }, &plan, scripts).case("id", &plan, false))
    };
    assert_eq!(judged("", &["login a; a closes; a hangs", "login a"]), "pass flaky");
    let flawed = "expect = 'works'\nworld.token.format = 'jwt'";
    assert_eq!(judged(flawed, &["login a; a closes; a asks"; 2]), "inconclusive refresh/on-401");
}

#[test]
fn staging_keeps_what_a_generated_plan_may_miss_and_drops_a_server_that_the_client_could_not_refresh_at() {
    let target = target("features = ['several-servers']");
    let staged = |model: Model| {
        let basics = model.climb(&target, ALL).0;
        let judge = Judge { target: &target, basics: &basics };
        let keys = "servers = [{ processes = ['b'] }]\nsteps = [{ login = 'a' }, { login = 'b' }]";
        let plan = judge.stage("id", judge.fit(plan(keys))).unwrap();
        (plan.servers.len(), plan.staging.may_miss && plan.staging.is_generated)
    };
    assert_eq!([staged(SOUND), staged(Model { refreshes_with: Some("issuer"), ..SOUND })], [(1, true), (0, true)]);
}

#[test]
fn the_clock_is_tried_under_the_measured_margin_and_takes_a_call_that_works() {
    let (target, mut recordings, mut margins) = (target(""), Recordings::default(), Vec::new());
    let model = Model { margin: Some(60.0), ..SOUND };
    let basics = loop {
        if let Some(basics) = Basics::climb(&target, ALL, &mut recordings) {
            break basics;
        }
        for wanted in recordings.take_wanted() {
            let mut script = model.play(&target, &wanted);
            if wanted.plan.closing_expiry() == Some(Expiry::ByClock) {
                margins.push(wanted.plan.staging.margin);
                script = "login a; a calls; a refreshes RT1 AT2 RT2; a fails; a calls; a fails".to_owned();
            }
            recordings.add(wanted.clone(), script::record(&wanted.plan, &script));
        }
    };
    assert_eq!((margins, basics.causes(ALL, &target)), (vec![None, Some(60)], vec!["refresh/run-out"]));
}

#[test]
fn the_store_is_watched_in_two_worlds_of_new_processes() {
    let (target, mut recordings, mut watched) =
        (target("features = ['store-calls']"), Recordings::default(), Vec::new());
    while Basics::climb(&target, Scope { store: true, ..ALL }, &mut recordings).is_none() {
        for wanted in recordings.take_wanted() {
            watched.extend((wanted.plan.watch && wanted.plan.staging.probe).then_some(wanted.plan.processes));
            recordings.add(wanted.clone(), script::record(&wanted.plan, &SOUND.play(&target, &wanted)));
        }
    }
    assert_eq!(watched, [Lifespan::New; 2]);
}

#[test]
fn a_probe_whose_call_fails_shows_neither_a_refresh_that_works_nor_a_margin() {
    let (target, mut recordings) = (target(""), Recordings::default());
    let basics = loop {
        if let Some(basics) = Basics::climb(&target, ALL, &mut recordings) {
            break basics;
        }
        for wanted in recordings.take_wanted() {
            let script = match (wanted.plan.closing_expiry(), wanted.plan.processes) {
                (Some(Expiry::AtServer), Lifespan::Live) => {
                    "login a; a calls; a uses AT1; a works; a calls; a refreshes RT1 AT2 RT2; a fails".to_owned()
                }
                (None, Lifespan::New) => "login a; a calls; a fails".to_owned(),
                _ => SOUND.play(&target, &wanted),
            };
            recordings.add(wanted.clone(), script::record(&wanted.plan, &script));
        }
    };
    assert_eq!(basics.causes(ALL, &target), ["refresh/on-401"]);
    assert!(basics.rungs.iter().flat_map(|rung| &rung.details).any(|line| line.contains("could not be measured")));
}
