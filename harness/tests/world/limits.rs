//! What a world remembers is bounded, as `docs/limits.md` says.

use std::time::SystemTime;

use grantlab::history::Refusal;

use crate::probe::Probe;

#[test]
fn a_grant_has_at_most_64_scopes() {
    let refusal = |count: usize| {
        let scopes: Vec<_> = (0..count).map(|number| format!("s{number}")).collect();
        Probe::new("scopes.unknown = 'granted'").play(&format!("authorize?scope={}", scopes.join("+"))).reply.refusal
    };
    assert_eq!((refusal(64), refusal(65)), (None, Some(Refusal::Scope)));
}

#[test]
fn the_oldest_of_100_001_grants_is_forgotten() {
    let mut probe = Probe::new("");
    probe.play("login");
    for _ in 1..100_000 {
        probe.world.mint(None, None, SystemTime::now()).unwrap();
    }
    assert_eq!(probe.play("refresh").reply.refusal, None);
    probe.world.mint(None, None, SystemTime::now()).unwrap();
    assert_eq!(probe.play("refresh").reply.refusal, Some(Refusal::UnknownClient));
}
