//! Child processes that speak JSON lines: started without our keys, read with bounds, and killed
//! with all that they started.

use super::{env::Env, text::without_keys};
use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::Duration,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout, Command},
    task::JoinHandle,
};

const STDERR_TAIL_BYTES: usize = 4096;
/// How long to wait for a process to exit once its output closes, and for the end of its standard
/// error.
const EXIT_WAIT: Duration = Duration::from_millis(500);

/// Where children run, and what they may know.
#[derive(Clone, Default)]
pub struct Launcher {
    pub folder: PathBuf,
    /// Environment variables that hold keys, and so are hidden from children.
    pub withheld: Vec<String>,
    /// Environment variables that children are given, even if they would otherwise be hidden.
    pub passed: BTreeMap<String, String>,
    /// Where to look up a variable that a setting names, such as an HTTP header's.
    pub env: Env,
}

/// Dropping it kills the process and its group.
pub struct Child {
    process: tokio::process::Child,
    group: Option<u32>,
    _lifeline: Option<tokio::process::Child>,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    draining: JoinHandle<()>,
}

pub struct Input(pub ChildStdin);
pub struct Lines {
    pub reader: BufReader<ChildStdout>,
    /// What has come of the next line, kept here so that a wait which is given up loses nothing.
    begun: Vec<u8>,
}

/// A command that is killed if nobody waits for it.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.kill_on_drop(true);
    command
}

impl Launcher {
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = command(program);
        let keys = std::env::vars_os()
            .map(|(name, _)| name)
            .filter(|name| name.to_string_lossy().ends_with("_API_KEY"));
        for name in keys.chain(self.withheld.iter().map(Into::into)) {
            command.env_remove(name);
        }
        command.envs(&self.passed);
        if !self.folder.as_os_str().is_empty() {
            command.current_dir(&self.folder);
        }
        command
    }

    /// Masks keys in a child's output. It may print one that it was given, and public pages show
    /// its words.
    pub fn without_keys(&self, text: &str) -> String {
        let keys = self
            .passed
            .values()
            .map(String::as_str)
            .chain(self.withheld.iter().filter_map(|name| self.env.get(name)));
        without_keys(text.to_owned(), keys)
    }

    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.command(if cfg!(windows) { "cmd" } else { "sh" });
        // `cmd` reads its own command line, and does not undo the usual quoting of an argument.
        #[cfg(windows)]
        command.args(["/S", "/C"]).raw_arg(format!("\"{line}\""));
        #[cfg(not(windows))]
        command.args(["-c", line]);
        command
    }
}

/// A member of `group` that waits on a pipe from us, and kills the group when that closes. It does so
/// even if we are killed and can run no code.
#[cfg(unix)]
fn lifeline(group: u32) -> Option<tokio::process::Child> {
    let mut watcher = command("/bin/sh");
    watcher
        .args(["-c", "read _; kill -s KILL 0"])
        .env_clear()
        .process_group(group.try_into().ok()?);
    watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

#[cfg(not(unix))]
fn lifeline(_group: u32) -> Option<tokio::process::Child> {
    None
}

pub fn spawn(mut command: Command) -> Result<(Child, Input, Lines)> {
    #[cfg(unix)]
    command.process_group(0);
    let program = command.as_std().get_program().display().to_string();
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut process = started.with_context(|| format!("cannot start {program}"))?;
    let (Some(input), Some(output), Some(mut errors)) =
        (process.stdin.take(), process.stdout.take(), process.stderr.take())
    else {
        bail!("cannot connect to {program}");
    };
    let stderr = Arc::<Mutex<VecDeque<u8>>>::default();
    let tail = stderr.clone();
    let draining = tokio::spawn(async move {
        let mut chunk = vec![0; 8192];
        while let Ok(read @ 1..) = errors.read(&mut chunk).await {
            let mut tail = tail.lock();
            tail.extend(&chunk[..read]);
            let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
            tail.drain(..excess);
        }
    });
    Ok((
        Child {
            group: process.id(),
            _lifeline: process.id().and_then(lifeline),
            process,
            stderr,
            draining,
        },
        Input(input),
        Lines { reader: BufReader::new(output), begun: Vec::new() },
    ))
}

impl Child {
    fn kill(&mut self) {
        #[cfg(unix)]
        if let Some(group) =
            self.group.take().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?))
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        let _ = self.process.start_kill();
    }

    /// Waits for the process itself; what it started may live on and hold its pipes.
    pub async fn exited(&mut self) -> String {
        self.process
            .wait()
            .await
            .map_or_else(|error| error.to_string(), |status| status.to_string())
    }

    /// How it ended, for one whose output has closed.
    pub async fn status(&mut self) -> String {
        tokio::time::timeout(EXIT_WAIT, self.exited())
            .await
            .unwrap_or_else(|_| "it closed its output".into())
    }

    /// Takes the end of its standard error, once that has closed or has ended in a zero byte.
    pub async fn take_log(&mut self) -> String {
        let written = async {
            while !self.draining.is_finished() && self.stderr.lock().back() != Some(&0) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = tokio::time::timeout(EXIT_WAIT, written).await;
        let bytes = Vec::from(std::mem::take(&mut *self.stderr.lock()));
        String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().to_owned()
    }

    /// Kills it, and gives the end of its standard error.
    pub async fn end(mut self) -> String {
        self.kill();
        let _ = tokio::time::timeout(EXIT_WAIT, self.process.wait()).await;
        self.take_log().await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        self.draining.abort();
    }
}

impl Input {
    pub async fn send(&mut self, message: &serde_json::Value) -> std::io::Result<()> {
        self.0.write_all(format!("{message}\n").as_bytes()).await
    }
}

impl Lines {
    /// The first byte that has arrived and is not yet read, white space aside. It never waits.
    pub fn first_waiting(&mut self) -> Option<u8> {
        let arrived = self.reader.fill_buf().now_or_never()?.ok()?;
        arrived.trim_ascii().first().copied()
    }

    pub fn has_unfinished_line(&self) -> bool {
        !self.begun.trim_ascii().is_empty()
    }

    /// The next line that is not blank; `None` at the end.
    pub async fn next(&mut self, limit: usize) -> Result<Option<String>> {
        let line = &mut self.begun;
        while line.trim_ascii().is_empty() || !line.ends_with(b"\n") {
            if line.len() > limit {
                break;
            }
            let room = (limit + 1 - line.len()) as u64;
            if (&mut self.reader).take(room).read_until(b'\n', line).await? == 0 {
                break;
            }
        }
        let line = std::mem::take(line);
        if line.len() > limit {
            bail!("it wrote a line of more than {} KiB", limit >> 10);
        }
        let text = String::from_utf8_lossy(line.trim_ascii());
        Ok((!text.is_empty()).then(|| text.trim_start_matches('\u{feff}').to_owned()))
    }
}
