//! The specimen as a service in a network namespace, which only the target's own commands start and signal.

mod hosted;

use std::process::Command;

/// The test runs again in a namespace of its own, which has a link to a second one, `inner`.
const NETWORK: &str = r#"PATH=$PATH:/usr/sbin
    mount -t tmpfs none /run
    ip netns add inner
    ip link add outer type veth peer name inner netns inner
    ip address add 10.77.0.1/24 dev outer
    ip -n inner address add 10.77.0.2/24 dev inner
    ip link set lo up && ip link set outer up && ip -n inner link set lo up && ip -n inner link set inner up
    IN_NAMESPACE=1 exec "$@""#;

const TARGET: &str = r#"
adapter = [HOST, "--host", "10.77.0.2"]
network = { bind = "10.77.0.1", advertise = "https://10.77.0.1" }

[service]
start = [
    "sh", "-c", 'setsid ip netns exec inner "$@" & echo $! > {service}/{replica}',
    "sh", HOST, "--host", "10.77.0.2", "--listen", "{replica-port}", "--", SPECIMEN,
]
ready = ["bash", "-c", "exec 3<>/dev/tcp/10.77.0.2/{replica-port}"]
kill = ["bash", "-c", "kill -KILL -- -$(cat {service}/{replica})"]
pause = ["bash", "-c", "kill -STOP -- -$(cat {service}/{replica})"]
resume = ["bash", "-c", "kill -CONT -- -$(cat {service}/{replica})"]
"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_service_in_a_namespace_is_judged_rightly() {
    if std::env::var_os("IN_NAMESPACE").is_some() {
        return hosted::assert_judged_rightly(TARGET).await;
    }
    let mut again = Command::new("unshare");
    again
        .args(["--map-root-user", "--net", "--mount", "sh", "-ec", NETWORK, "sh"])
        .arg(std::env::current_exe().unwrap());
    assert!(again.status().unwrap().success());
}
