//! Decides when one more world may start.
//!
//! Most of a world's life is waiting: for a token to run out, for a hold to end. So many run at once, but a new one
//! starts only while few are busy. A world that has started never waits for its turn, which would stretch its holds.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{Mutex, watch};

/// The worlds of one run.
pub struct Pace {
    limit: Load,
    load: watch::Sender<Load>,
    /// First come, first served.
    queue: Mutex<()>,
    /// The same for worlds that were set aside before their first step.
    returning: Mutex<()>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    running: usize,
    busy: usize,
}

/// One world's place in a [`Pace`].
pub struct Ticket {
    pace: Arc<Pace>,
    /// How many busy worlds it counts as.
    weight: usize,
    busy: bool,
}

impl Pace {
    /// At most `jobs` worlds at once, and enough busy ones to fill the cores.
    pub fn new(jobs: usize) -> Arc<Self> {
        let limit = Load { running: jobs, busy: 2 * std::thread::available_parallelism().map_or(1, usize::from) };
        Arc::new(Self { limit, load: watch::Sender::default(), queue: Mutex::new(()), returning: Mutex::new(()) })
    }

    /// Waits until a world may start.
    pub async fn admit(self: &Arc<Self>) -> Ticket {
        self.admit_as(1).await
    }

    /// Waits until all other worlds are idle. No other starts while this one is busy.
    pub async fn admit_alone(self: &Arc<Self>) -> Ticket {
        self.admit_as(self.limit.busy).await
    }

    async fn admit_as(self: &Arc<Self>, weight: usize) -> Ticket {
        let _turn = self.queue.lock().await;
        let has_room = |load: &Load| load.running < self.limit.running && load.busy + weight <= self.limit.busy;
        drop(self.load.subscribe().wait_for(has_room).await);
        self.load.send_modify(|load| *load = Load { running: load.running + 1, busy: load.busy + weight });
        Ticket { pace: self.clone(), weight, busy: true }
    }
}

impl Ticket {
    /// Waits for something that other worlds have. They get this world's place meanwhile, and it then waits for a place
    /// again.
    pub(super) async fn set_aside<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        if let Some(got) = wait.as_mut().now_or_never() {
            return got;
        }
        self.set_busy(false);
        let got = wait.await;
        let (pace, weight) = (self.pace.clone(), self.weight);
        let _turn = pace.returning.lock().await;
        drop(pace.load.subscribe().wait_for(|load| load.busy < pace.limit.busy || weight > 1).await);
        self.set_busy(true);
        got
    }

    /// Says whether the world's processes are working.
    pub(super) fn set_busy(&mut self, busy: bool) {
        if std::mem::replace(&mut self.busy, busy) != busy {
            let weight = self.weight;
            self.pace.load.send_modify(|load| load.busy = if busy { load.busy + weight } else { load.busy - weight });
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.set_busy(false);
        self.pace.load.send_modify(|load| load.running -= 1);
    }
}
