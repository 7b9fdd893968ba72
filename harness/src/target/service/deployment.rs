//! One running copy of a service: what its `set-up` made, and its replicas.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::process::Command;

use super::ServiceFile;
use crate::platform::{self, Child, Emission, Signal, Streams, Tree};
use crate::target::environment::{Environment, Values, fill};
use crate::target::{Argv, TargetError, port};

/// How much of a log is read, from its end.
const LOG_KEPT: u64 = 256 << 10;

/// How long after `kill` has exited the processes of a replica are given to die.
const LONGEST_DEATH: Duration = Duration::from_secs(1);

pub(super) struct Deployment {
    file: Arc<ServiceFile>,
    environment: Arc<Environment>,
    values: Values,
    replicas: Vec<Replica>,
    /// What `set-up` has left running.
    set_up: Option<Child>,
    /// What killed replicas have left running.
    spared: Vec<Child>,
    folder: TempDir,
}

struct Replica {
    port: u16,
    /// The replica itself, or what `start` has left running.
    child: Option<Child>,
}

impl Deployment {
    /// Starts nothing yet. `values` are those of the case, if the deployment is to serve only one.
    pub fn new(file: Arc<ServiceFile>, environment: Arc<Environment>, mut values: Values) -> io::Result<Self> {
        let folder = tempfile::tempdir_in(&environment.scratch)?;
        let path = folder.path().display().to_string();
        values.extend(environment.places.clone());
        values.insert("dir".to_owned(), environment.dir.as_ref().map_or(path.clone(), |dir| dir.display().to_string()));
        values.extend([("service".to_owned(), path), ("service-port".to_owned(), port::spare()?.to_string())]);
        let replicas = (0..file.replicas()).map(|_| Ok(Replica { port: port::spare()?, child: None }));
        let replicas = replicas.collect::<io::Result<_>>()?;
        Ok(Self { file, environment, values, replicas, set_up: None, spared: Vec::new(), folder })
    }

    /// Sets up, if that has not been done, and starts each replica that is not running. They start in turn, since the
    /// first may have a schema to make.
    pub async fn bring_up(&mut self) -> Result<(), TargetError> {
        if let (Some(argv), None) = (&self.file.set_up, &self.set_up) {
            self.set_up = Some(self.run("set-up", argv, &self.values).await?);
        }
        for index in 0..self.replicas.len() {
            self.start(index).await?;
        }
        Ok(())
    }

    /// Starts a replica unless it is running, and waits until it is ready.
    pub async fn start(&mut self, index: usize) -> Result<(), TargetError> {
        if self.is_running(index) {
            return Ok(());
        }
        let values = self.values_of(index);
        self.replicas[index].child = match (&self.file.replica, &self.file.start) {
            (Some(argv), _) => Some(self.spawn(argv, &values, &log_name(index))?),
            (None, Some(argv)) => Some(self.run("start", argv, &values).await?),
            (None, None) => return Ok(()),
        };
        let began = Instant::now();
        while !self.is_ready(index, &values).await {
            let late = self.replicas[index].child.as_ref().is_none_or(|it| self.is_overdue(it.tree(), began));
            if late || !self.is_running(index) {
                let (seconds, port) = (self.timeout().as_secs(), self.replicas[index].port);
                let how = match (late, &self.file.ready) {
                    (false, _) => "ended".to_owned(),
                    (true, Some(_)) => format!("was not ready in {seconds} s"),
                    (true, None) => {
                        format!("did not listen on 127.0.0.1:{port} in {seconds} s. If it is elsewhere, set `ready`")
                    }
                };
                let logs = [log_name(index), "ready".to_owned()].map(|name| self.ending_of(&name)).concat();
                return Err(TargetError::Client(format!("replica {} of the service {how}{logs}", index + 1)));
            }
            tokio::time::sleep((began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(250))).await;
        }
        Ok(())
    }

    /// One that is out of reach is taken to run until it is killed.
    pub fn is_running(&mut self, index: usize) -> bool {
        let is_ours = self.file.replica.is_some();
        self.replicas[index].child.as_mut().is_some_and(|child| !is_ours || child.is_running())
    }

    /// A replica's processes, if they are the harness's own.
    pub fn tree(&self, index: usize) -> Option<Tree> {
        self.replicas[index].child.as_ref().filter(|_| self.file.replica.is_some()).map(Child::tree)
    }

    pub async fn kill(&mut self, index: usize) -> Result<(), TargetError> {
        let Some(mut child) = self.replicas[index].child.take() else { return Ok(()) };
        match &self.file.kill {
            Some(argv) => drop(self.run("kill", argv, &self.values_of(index)).await?),
            None => drop(child.kill().await),
        }
        // The harness is the parent of what `start` left behind. Until it looks, the dead seem to live, and keep their locks.
        let began = Instant::now();
        while child.is_alive() && began.elapsed() < LONGEST_DEATH {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        // Whatever the command has spared must not die by our hand, or a command that kills nothing would pass.
        self.spared.retain(Child::is_alive);
        self.spared.push(child);
        Ok(())
    }

    pub async fn suspend(&mut self, index: usize, suspended: bool) -> Result<(), TargetError> {
        let (key, argv) = if suspended { ("pause", &self.file.pause) } else { ("resume", &self.file.resume) };
        match (argv, &self.replicas[index].child) {
            (Some(argv), Some(_)) => drop(self.run(key, argv, &self.values_of(index)).await?),
            (None, Some(child)) => child.signal(if suspended { Signal::STOP } else { Signal::CONT }),
            (_, None) => {}
        }
        Ok(())
    }

    /// Removes what the case with these values has left.
    pub async fn reset(&self, case: &Values) -> Result<(), TargetError> {
        let Some(argv) = &self.file.reset else { return Ok(()) };
        self.run("reset", argv, &case.clone().into_iter().chain(self.values_of(0)).collect()).await.map(drop)
    }

    /// Ends the replicas, and undoes the set-up. Each step is taken even if the one before has failed.
    pub async fn tear_down(mut self) -> Result<(), TargetError> {
        let mut outcome = Ok(());
        for index in 0..self.replicas.len() {
            match self.file.kill {
                Some(_) => outcome = outcome.and(self.kill(index).await),
                None => self.replicas[index].child = None,
            }
        }
        let Some(argv) = &self.file.tear_down else { return outcome };
        outcome.and(self.run("tear-down", argv, &self.values).await.map(drop))
    }

    /// The deployment's slots, and those of one replica.
    pub fn values_of(&self, index: usize) -> Values {
        let own = [("replica", (index + 1).to_string()), ("replica-port", self.replicas[index].port.to_string())];
        self.values.clone().into_iter().chain(own.map(|(name, value)| (name.to_owned(), value))).collect()
    }

    /// How much a replica has printed, in all its lives.
    pub fn log_length(&self, index: usize) -> u64 {
        self.log_path(&log_name(index)).metadata().map_or(0, |about| about.len())
    }

    /// The end of what a replica has printed beyond that length.
    pub fn log(&self, index: usize, from: u64) -> String {
        self.read_log(&log_name(index), from).unwrap_or_default()
    }

    async fn is_ready(&self, index: usize, values: &Values) -> bool {
        match &self.file.ready {
            Some(argv) => self.run("ready", argv, values).await.is_ok(),
            None => tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, self.replicas[index].port)).await.is_ok(),
        }
    }

    /// Runs the command of this key to its end. What it has left running lives as long as the result.
    async fn run(&self, key: &str, argv: &Argv, values: &Values) -> Result<Child, TargetError> {
        File::create(self.log_path(key))?;
        let mut child = self.spawn(argv, values, key)?;
        let how = match self.exit_of(&mut child).await {
            Some(status) if status.success() => return Ok(child),
            Some(status) => format!("ended with {status}"),
            None => format!("did not end in {} s", self.timeout().as_secs()),
        };
        Err(TargetError::Client(format!("the service's `{key}` {how}{}", self.ending_of(key))))
    }

    async fn exit_of(&self, child: &mut Child) -> Option<ExitStatus> {
        let began = Instant::now();
        while !self.is_overdue(child.tree(), began) {
            if let Ok(Emission::Exited(status)) = tokio::time::timeout(self.timeout() / 10, child.next()).await {
                return Some(status);
            }
        }
        None
    }

    fn spawn(&self, argv: &Argv, values: &Values, log: &str) -> Result<Child, TargetError> {
        let mut command = Command::new(&argv[0]);
        command.args(argv[1..].iter().map(|argument| fill(argument, values)));
        self.environment.apply(&mut command, self.folder.path(), &self.log_path("browser"), values);
        let log = File::options().create(true).append(true).open(self.log_path(log))?;
        Child::spawn(command, Streams::Log(log), None)
            .map_err(|error| TargetError::Client(format!("cannot start {}: {error}", argv[0])))
    }

    fn is_overdue(&self, tree: Tree, began: Instant) -> bool {
        platform::is_overdue(tree, began.elapsed(), self.timeout())
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.file.timeout.unwrap_or(60).into())
    }

    /// The last lines of a log, for an error.
    fn ending_of(&self, name: &str) -> String {
        let log = self.read_log(name, 0).unwrap_or_default();
        let lines: Vec<_> = log.lines().map(|line| format!("\n  | {line:.200}")).collect();
        lines[lines.len().saturating_sub(8)..].concat()
    }

    fn read_log(&self, name: &str, from: u64) -> io::Result<String> {
        let (mut file, mut bytes) = (File::open(self.log_path(name))?, Vec::new());
        let start = from.max(file.metadata()?.len().saturating_sub(LOG_KEPT));
        file.seek(SeekFrom::Start(start))?;
        file.take(LOG_KEPT).read_to_end(&mut bytes)?;
        // Whole lines only, so that no secret is cut in two and then goes unrecognised.
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.split_inclusive('\n').skip(usize::from(start > from)).filter(|line| line.ends_with('\n')).collect())
    }

    fn log_path(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!(".{name}.log"))
    }
}

fn log_name(index: usize) -> String {
    format!("replica-{}", index + 1)
}
