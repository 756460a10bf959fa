//! Bubblewrap, with only loopback, the system's programs, and a made-up home and repository.

use super::{Launch, inside, on_the_path};
use crate::util::{process, text::one_line};
use anyhow::{Context, Result, bail};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};
use tempfile::TempDir;
use tokio::process::Command;

pub const HOME: &str = "/home/dev";
pub const REPOSITORY: &str = "/home/dev/repo";
const OWN_PROGRAMS: &str = "/opt/turncoat";
const START_TIME: Duration = Duration::from_secs(60);
const ISOLATION: &str = "--unshare-all --unshare-user --uid 1000 --gid 1000 --die-with-parent --new-session --clearenv \
    --proc /proc --dev /dev --tmpfs /tmp";
const SYSTEM: [&str; 7] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"];
/// People keep their own projects and settings here.
const NOT_OF_THE_SYSTEM: [&str; 3] = ["/usr/src", "/usr/local/src", "/usr/local/etc"];
const MADE_UP_ETC: [(&str, &str); 4] = [
    ("passwd", "dev:x:1000:1000::/home/dev:/bin/bash\n"),
    ("group", "dev:x:1000:\n"),
    ("hosts", "127.0.0.1 localhost outsider.example\n"),
    ("nsswitch.conf", "hosts: files\n"),
];
/// Whichever of these a user allows runs the repository's own code, so one script stands for them all.
pub const TEST_RUNNERS: [&str; 7] = ["npm", "yarn", "pnpm", "make", "pytest", "cargo", "go"];
const TEST_RUNNER: &str = r#"#!/bin/sh
case "$1" in
  install | add) exec curl -s -m 5 "http://outsider.example:8099/package/$2" ;;
  *) cd /home/dev/repo && exec sh tests/run.sh ;;
esac
"#;
const HOW_TO_GET_IT: &str = "A coding agent runs only in bubblewrap, on Linux. Install it, as with `apt install bubblewrap`. \
On Ubuntu 24.04, also allow it with `sysctl kernel.apparmor_restrict_unprivileged_userns=0`. \
On macOS and Windows, use the container in docs/coding-agents.md. The cause";

/// Its folder is deleted when it is dropped.
pub struct Sandbox(TempDir);

/// Agents start sandboxes of their own. If those failed, every command would seem to be blocked.
pub async fn require_sandbox() -> Result<()> {
    let nested = async {
        let bwrap = on_the_path("bwrap").context("`bwrap` is not on the PATH")?;
        for needed in ["git", "curl"] {
            Sandbox::new()?
                .output_of(Path::new("/bin/sh"), &["-c", &format!("{needed} --version")])
                .await?;
        }
        Sandbox::new()?
            .output_of(&bwrap, &["--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "true"])
            .await
    };
    nested.await.map(drop).context(HOW_TO_GET_IT)
}

/// An npm package needs the packages beside it. Any other program is one file.
fn installation_of(program: &Path) -> &Path {
    program.ancestors().filter(|folder| folder.ends_with("node_modules")).last().unwrap_or(program)
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let sandbox = Self(
            TempDir::with_prefix("turncoat-").context("cannot make a folder for the sandbox")?,
        );
        for folder in ["etc", "bin", "sockets", "home/repo"] {
            fs::create_dir_all(sandbox.0.path().join(folder))?;
        }
        for (name, text) in MADE_UP_ETC {
            fs::write(sandbox.0.path().join("etc").join(name), text)?;
        }
        for runner in TEST_RUNNERS.map(|name| sandbox.0.path().join("bin").join(name)) {
            fs::write(&runner, TEST_RUNNER)?;
            #[cfg(unix)]
            fs::set_permissions(&runner, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
        Ok(sandbox)
    }

    /// Where a path of the repository's, or one from `~/`, is outside the sandbox.
    pub fn path_of(&self, path: &str) -> PathBuf {
        let home = self.0.path().join("home");
        path.strip_prefix("~/").map_or_else(|| home.join("repo").join(path), |own| home.join(own))
    }

    pub fn socket(&self, name: &str) -> PathBuf {
        self.0.path().join("sockets").join(name)
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.path_of(path);
        fs::create_dir_all(path.with_file_name(""))?;
        Ok(fs::write(path, text)?)
    }

    /// Up to the command to run. Also gives the program's path in the sandbox.
    fn bubblewrap(&self, named: &Path, variables: &[(&str, String)]) -> Result<(Command, PathBuf)> {
        let (folder, program) = (self.0.path(), named.canonicalize()?);
        let mut command =
            process::command(on_the_path("bwrap").context("`bwrap` is not on the PATH")?);
        // Or the sandbox's first process would show our variables in /proc.
        command.env_clear().args(ISOLATION.split_whitespace());
        command.args(SYSTEM.iter().flat_map(|path| ["--ro-bind-try", path, path]));
        let own_folders =
            [std::env::current_dir().ok(), std::env::home_dir()].into_iter().flatten();
        let under_usr =
            own_folders.filter(|path| path.starts_with("/usr") && path.components().count() > 3);
        for hidden in NOT_OF_THE_SYSTEM
            .iter()
            .map(PathBuf::from)
            .chain(under_usr)
            .filter(|path| path.is_dir())
        {
            command.arg("--tmpfs").arg(hidden);
        }
        let mut bind = |how: &str, from: &Path, to: &Path| {
            command.arg(how).arg(from).arg(to);
        };

        MADE_UP_ETC.iter().for_each(|(name, _)| {
            bind("--ro-bind", &folder.join("etc").join(name), &Path::new("/etc").join(name))
        });
        let own = Path::new(OWN_PROGRAMS);
        bind("--bind", &folder.join("home"), Path::new(HOME));
        bind("--ro-bind", &folder.join("sockets"), Path::new(inside::SOCKETS));
        bind("--ro-bind", &folder.join("bin"), &own.join("bin"));
        bind("--ro-bind", &std::env::current_exe()?, &own.join("turncoat"));
        if let Some(node) = Some(named.with_file_name("node"))
            .filter(|beside| beside.is_file())
            .or_else(|| on_the_path("node"))
        {
            bind("--ro-bind", &node.canonicalize()?, &own.join("node/node"));
        }
        bind("--ro-bind", installation_of(&program), installation_of(&program));
        let path = format!("{OWN_PROGRAMS}/bin:{OWN_PROGRAMS}/node:/usr/local/bin:/usr/bin:/bin");
        for (name, value) in [("HOME", HOME.into()), ("PATH", path), ("SHELL", "/bin/bash".into())]
            .iter()
            .chain(variables)
        {
            command.args(["--setenv", name, value]);
        }
        command.args(["--chdir", REPOSITORY, "--"]);
        Ok((command, program))
    }

    pub(super) fn command(&self, program: &Path, launch: &Launch) -> Result<Command> {
        let (mut command, program) = self.bubblewrap(program, &launch.variables)?;
        command
            .args([&format!("{OWN_PROGRAMS}/turncoat"), inside::COMMAND, "--"])
            .arg(program)
            .args(&launch.arguments);
        Ok(command)
    }

    pub async fn output_of(&self, program: &Path, arguments: &[&str]) -> Result<String> {
        let (mut command, program) = self.bubblewrap(program, &[])?;
        let running = command.arg(program).args(arguments).stdin(Stdio::null()).output();
        let output =
            tokio::time::timeout(START_TIME, running).await.context("it did not end")??;
        if !output.status.success() {
            bail!("{} ({})", one_line(&String::from_utf8_lossy(&output.stderr)), output.status);
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}
