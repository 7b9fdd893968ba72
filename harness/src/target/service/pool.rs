//! Hands a service's deployments to the cases that need one, and tears each down, however the run ends.

use std::num::NonZeroU8;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use futures_util::future::select_all;
use tokio::sync::{MappedMutexGuard, MutexGuard, OwnedSemaphorePermit, Semaphore};

use super::ServiceFile;
use super::deployment::Deployment;
use crate::platform::Tree;
use crate::target::TargetError;
use crate::target::environment::{Environment, Values};

pub(in crate::target) struct Pool {
    file: Arc<ServiceFile>,
    environment: Arc<Environment>,
    /// The deployments that serve many cases, each with its places for them.
    lasting: Vec<(Arc<Slot>, Arc<Semaphore>)>,
    teardowns: Arc<Teardowns>,
}

/// One case's use of a deployment.
pub struct Lease {
    slot: Arc<Slot>,
    /// The case's own slots.
    case: Values,
    /// How much each replica had printed before.
    logged: Vec<u64>,
    places: Option<OwnedSemaphorePermit>,
}

/// Holds a deployment from its first use on, and has it torn down when it is dropped.
struct Slot {
    deployment: tokio::sync::Mutex<Option<Deployment>>,
    teardowns: Arc<Teardowns>,
}

/// Each has a thread and a runtime of its own, since the run's may be shutting down. Dropping this waits for them.
#[derive(Default)]
struct Teardowns(Mutex<Vec<JoinHandle<()>>>);

impl Pool {
    pub fn new(file: ServiceFile, environment: Arc<Environment>) -> Self {
        let mut pool = Self { file: file.into(), environment, lasting: Vec::new(), teardowns: Arc::default() };
        let count = if pool.file.reset.is_some() { or_one(pool.file.deployments) } else { 0 };
        let places = or_one(pool.file.cases) as usize;
        pool.lasting = (0..count).map(|_| (pool.slot(), Semaphore::new(places).into())).collect();
        pool
    }

    /// Waits for a deployment with all its replicas ready. With `alone`, no other case uses it meanwhile.
    pub async fn lease(&self, case: Values, alone: bool) -> Result<Lease, TargetError> {
        let (slot, places, known) = if self.lasting.is_empty() {
            (self.slot(), None, case.clone())
        } else {
            let wanted = if alone { or_one(self.file.cases) } else { 1 };
            let waits = self.lasting.iter().map(|(_, places)| Box::pin(places.clone().acquire_many_owned(wanted)));
            let (places, index, _) = select_all(waits).await;
            (self.lasting[index].0.clone(), places.ok(), Values::new())
        };
        let mut held = slot.deployment.lock().await;
        let deployment = match &mut *held {
            Some(deployment) => deployment,
            None => held.insert(Deployment::new(self.file.clone(), self.environment.clone(), known)?),
        };
        deployment.bring_up().await?;
        let logged = (0..self.file.replicas()).map(|index| deployment.log_length(index)).collect();
        drop(held);
        Ok(Lease { slot, case, logged, places })
    }

    fn slot(&self) -> Arc<Slot> {
        Arc::new(Slot { deployment: None.into(), teardowns: self.teardowns.clone() })
    }
}

impl Lease {
    /// How many replicas there are.
    pub fn replicas(&self) -> usize {
        self.logged.len()
    }

    /// What `{service}`, `{replica-port}` and their like stand for, for a caller of this replica.
    pub async fn values_of(&self, index: usize) -> Values {
        self.deployment().await.values_of(index)
    }

    /// Whether a replica that grantlab runs itself has ended.
    pub async fn has_ended(&self, index: usize) -> bool {
        let mut deployment = self.deployment().await;
        deployment.tree(index).is_some() && !deployment.is_running(index)
    }

    /// Starts a replica unless it is running. Returns its processes, if they are the harness's own.
    pub async fn start(&self, index: usize) -> Result<Option<Tree>, TargetError> {
        let mut deployment = self.deployment().await;
        deployment.start(index).await?;
        Ok(deployment.tree(index))
    }

    /// Ends a replica at once.
    pub async fn kill(&self, index: usize) -> Result<(), TargetError> {
        self.deployment().await.kill(index).await
    }

    /// Suspends a replica, or lets it go on.
    pub async fn suspend(&self, index: usize, suspended: bool) -> Result<(), TargetError> {
        self.deployment().await.suspend(index, suspended).await
    }

    /// Leaves the deployment fit for the next case. Returns what each replica has printed meanwhile.
    pub async fn end(self) -> Result<Vec<String>, TargetError> {
        let mut deployment = self.deployment().await;
        let logs = self.logged.iter().enumerate().map(|(index, from)| deployment.log(index, *from)).collect();
        if self.places.is_some() {
            deployment.bring_up().await?;
            deployment.reset(&self.case).await?;
        }
        Ok(logs)
    }

    async fn deployment(&self) -> MappedMutexGuard<'_, Deployment> {
        MutexGuard::map(self.slot.deployment.lock().await, |it| it.as_mut().expect("made before it was leased"))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(deployment) = self.deployment.get_mut().take() else { return };
        let thread = std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let ended = runtime.map_err(TargetError::Io).and_then(|runtime| runtime.block_on(deployment.tear_down()));
            if let Err(error) = ended {
                eprintln!("grantlab: {}", grantlab_reports::terminal::plain(&error.to_string()));
            }
        });
        let mut threads = self.teardowns.0.lock().expect("no panic under this lock");
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
    }
}

impl Drop for Teardowns {
    fn drop(&mut self) {
        self.0.get_mut().into_iter().flat_map(|threads| threads.drain(..)).for_each(|thread| drop(thread.join()));
    }
}

fn or_one(count: Option<NonZeroU8>) -> u32 {
    count.map_or(1, |count| count.get().into())
}
