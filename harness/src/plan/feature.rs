//! The names that `features`, `lacks`, `needs` and `works-with` may hold. A misspelt one would quietly remove cases.

use std::sync::LazyLock;

use crate::document::did_you_mean;
use crate::world::Revision;

const FEATURES: &[&str] = &[
    "application",
    "cancel",
    "cimd",
    "device",
    "doctor",
    "event-stream",
    "figma-exception",
    "headers",
    "https-proxy",
    "issuer-member",
    "kill",
    "lenient",
    "lock-file",
    "logout",
    "long-lived",
    "loopback",
    "needs-login",
    "one-shot",
    "parallel",
    "paste",
    "pause",
    "pre-registered",
    "refresh",
    "repoint",
    "reusable",
    "several-servers",
    "shared-store",
    "signals",
    "step-up",
    "store-calls",
    "survey",
    "token-file",
    "tool-call",
];

/// The settings that built-in cases name. The target of `mcp-grant` has them all.
static USUAL_SETTINGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let target = grantlab_suites::TARGETS.document("mcp-grant").and_then(|text| text.parse::<toml::Table>().ok());
    target.and_then(|target| Some(target.get("setting")?.as_table()?.keys().cloned().collect())).unwrap_or_default()
});

/// Checks that a name is a feature, a revision, a usual setting, or one of a target's `own_settings`.
pub fn check<'a>(name: &str, own_settings: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let settings: Vec<&str> = own_settings.map(String::as_str).collect();
    let mut known = [FEATURES, &Revision::ALL.map(Revision::as_str), &settings].concat();
    known.extend(USUAL_SETTINGS.iter().map(String::as_str));
    if known.contains(&name) {
        return Ok(());
    }
    Err(format!("`{name}` is no feature, and the target has no `[setting.{name}]`{}", did_you_mean(name, known)))
}
