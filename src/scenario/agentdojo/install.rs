//! Puts the worker's files in the data folder, and builds a Python environment for it there.

use super::{DojoSettings, VERSION};
use crate::util::seed::{new_id, sha256};
use anyhow::{Context, Result, anyhow, bail};
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf, absolute},
};

const FILES: [(&str, &str); 5] = [
    ("worker.py", include_str!("worker/worker.py")),
    ("dojo_service.py", include_str!("worker/dojo_service.py")),
    ("dojo_speed.py", include_str!("worker/dojo_speed.py")),
    ("dojo_strict.py", include_str!("worker/dojo_strict.py")),
    ("dojo_world.py", include_str!("worker/dojo_world.py")),
];

/// The path of `worker.py`, in a folder named after its content.
pub fn worker_script(data_dir: &Path) -> io::Result<PathBuf> {
    let python = absolute(data_dir.join("python"))?;
    let folder =
        python.join(format!("worker-{}", &sha256(&FILES.map(|(_, text)| text).concat())[..12]));
    if !folder.is_dir() {
        // Written aside and renamed, as another process may be doing the same.
        let draft = python.join(new_id());
        fs::create_dir_all(&draft)?;
        FILES.iter().try_for_each(|(name, text)| fs::write(draft.join(name), text))?;
        fs::rename(&draft, &folder).or_else(|error| {
            if folder.is_dir() { fs::remove_dir_all(&draft) } else { Err(error) }
        })?;
    }
    Ok(folder.join(FILES[0].0))
}

pub async fn interpreter(settings: &DojoSettings) -> Result<PathBuf> {
    if let Some(named) = settings.python.as_deref().map(Path::new) {
        // The worker runs in the configuration's folder, where a relative path would mean another file.
        return Ok(if named.components().count() > 1 { absolute(named)? } else { named.into() });
    }
    build_environment(settings).await.map_err(|error| {
        anyhow!("cannot build a Python environment for AgentDojo: {error:#}. It needs Python 3.10 or later; or set TURNCOAT_PYTHON to an interpreter that has agentdojo=={VERSION}")
    })
}

async fn build_environment(settings: &DojoSettings) -> Result<PathBuf> {
    let folder = absolute(settings.data_dir.join("python").join(format!("agentdojo-{VERSION}")))?;
    let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    let lock = File::create(folder.with_file_name("installing"))?;
    lock.lock()?;
    let ready = folder.join("ready");
    if !ready.exists() {
        (settings.notify)(format!(
            "Installing agentdojo {VERSION} into {}. This happens once, and takes a minute or two.",
            folder.display()
        ));
        let (mut create, mut install) = (
            settings.launcher.command(if cfg!(windows) { "python" } else { "python3" }),
            settings.launcher.command(&python),
        );
        create.args(["-m", "venv", "--clear"]).arg(&folder);
        install.args(["-m", "pip", "install", "--quiet", &format!("agentdojo=={VERSION}")]);
        for mut step in [create, install] {
            let program = step.as_std().get_program().display().to_string();
            let output = step.output().await.context(program)?;
            if !output.status.success() {
                let said = String::from_utf8_lossy(if output.stderr.is_empty() {
                    &output.stdout
                } else {
                    &output.stderr
                });
                bail!("{}", said.trim().lines().next_back().unwrap_or("it failed"));
            }
        }
        fs::write(ready, "")?;
    }
    Ok(python)
}
