//! Keeps the worlds that run at once within this process's limit on open files.

use std::sync::LazyLock;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::plan::{Lifespan, Plan};

/// For the runtime, the reports and a look into `/proc`.
const RESERVED: u64 = 32;
/// Its listeners, and the browser's connection.
const FOR_A_WORLD: usize = 6;
/// Its pipes, a handle on it, and its connections.
const FOR_A_PROCESS: usize = 7;

static FREE: LazyLock<(u32, Semaphore)> = LazyLock::new(|| {
    let limit = crate::platform::unix::open_files_limit();
    let all = limit.saturating_sub(RESERVED).clamp(1, 1 << 20) as u32;
    (all, Semaphore::new(all as usize))
});

/// Waits until there are enough for the most that this plan can have open. One that needs more than all runs alone.
pub(super) async fn reserve(plan: &Plan) -> SemaphorePermit<'static> {
    let calls = plan.steps.iter().map(|step| step.actors().len() * usize::from(step.options.times.unwrap_or(1)));
    let newcomer = usize::from(plan.processes != Lifespan::New);
    let processes = calls.max().unwrap_or(0).max(plan.names().len() + newcomer);
    let (all, free) = &*FREE;
    let needed = u32::try_from(FOR_A_WORLD + FOR_A_PROCESS * processes).unwrap_or(u32::MAX);
    free.acquire_many(needed.min(*all)).await.expect("it is never closed")
}
