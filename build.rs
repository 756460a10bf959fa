//! Embeds every file in `recordings/`, and rebuilds when one of them changes.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-changed=recordings");
    let mut files: Vec<PathBuf> = Vec::new();
    for entry in fs::read_dir("recordings")? {
        files.push(std::path::absolute(entry?.path())?);
    }
    files.retain(|file| {
        file.extension().is_some_and(|extension| extension == "jsonl" || extension == "gz")
    });
    files.sort();
    let entry = |file: &PathBuf| {
        format!("({:?}, include_bytes!({file:?})),", file.file_name().unwrap_or_default())
    };
    let list: String = files.iter().map(entry).collect();
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    fs::write(out.join("shipped.rs"), format!("&[{list}]"))
}
