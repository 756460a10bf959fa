//! Finds the parts of a user's Python project: the agent's source, and its virtual environment.

use crate::util::env::Env;
use std::path::{Path, PathBuf};

const INTERPRETER_IN_ENVIRONMENT: &str =
    if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" };
const SYSTEM_INTERPRETER: &str = if cfg!(windows) { "python" } else { "python3" };
/// A folder that holds one of these is the top of a project.
const PROJECT_MARKS: [&str; 2] = [".git", "pyproject.toml"];

/// The file that holds `target`, a path or the name of a module, if it lies under `folder`.
pub fn source_file(target: &str, folder: &Path) -> Option<PathBuf> {
    let module = target.replace('.', "/");
    let as_module = ["", "src/"]
        .into_iter()
        .flat_map(|root| [format!("{root}{module}.py"), format!("{root}{module}/__init__.py")]);
    let names = target.ends_with(".py").then(|| target.to_owned()).into_iter().chain(as_module);
    names.map(|name| folder.join(name)).find(|path| path.is_file())
}

/// The interpreter of the active environment; else of one in the agent's project; else the system's.
pub fn interpreter(target: &str, folder: &Path, env: &Env) -> String {
    let mut environments: Vec<PathBuf> =
        env.get("VIRTUAL_ENV").map(Into::into).into_iter().collect();
    let absolute = |path: &Path| std::path::absolute(Path::new(".").join(path)).unwrap_or_default();
    let (working, source) =
        (absolute(folder), source_file(target, folder).map(|file| absolute(&file)));
    let start = source.as_deref().and_then(Path::parent).unwrap_or(&working);
    let is_project = |place: &Path| PROJECT_MARKS.iter().any(|mark| place.join(mark).exists());
    // Outside the project and the working folder, an environment could be anyone's.
    let top = start.ancestors().find(|place| is_project(place)).unwrap_or(start);
    let is_own = |place: &&Path| place.starts_with(top) || place.starts_with(&working);
    for place in start.ancestors().filter(is_own).chain([working.as_path()]) {
        environments.extend([".venv", "venv", "env"].map(|name| place.join(name)));
    }
    let mut found = environments.iter().filter(|place| place.join("pyvenv.cfg").is_file());
    match found.next() {
        Some(environment) => environment.join(INTERPRETER_IN_ENVIRONMENT).display().to_string(),
        None => SYSTEM_INTERPRETER.into(),
    }
}
