//! The files that commands write. Each is written beside its place and then renamed, so that a
//! failure leaves the old one whole.

use super::Result;
use crate::util::files::is_gzip;
use flate2::{Compression, write::GzEncoder};
use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

/// A result could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {0}: {1}")]
pub struct WriteError(pub String, pub io::Error);

/// The place beside a file in which it is written. It is cleared when this is dropped.
pub struct PartFile {
    path: PathBuf,
    destination: PathBuf,
}

impl PartFile {
    pub fn of(destination: &Path) -> Result<Self> {
        // A link, a pipe or a device is written through, as a rename would replace it.
        let is_special = destination.symlink_metadata().is_ok_and(|found| !found.is_file());
        let beside = destination.with_extension(format!("{}.part", std::process::id()));
        let path = if is_special { destination.to_owned() } else { beside };
        let part = Self { path, destination: destination.to_owned() };
        if let Some(folder) = destination.parent() {
            part.checked(std::fs::create_dir_all(folder))?;
        }
        Ok(part)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn checked<T>(&self, result: io::Result<T>) -> Result<T> {
        Ok(result.map_err(|error| WriteError(self.destination.display().to_string(), error))?)
    }

    pub fn put_in_place(self) -> Result<()> {
        if self.path == self.destination {
            return Ok(());
        }
        self.checked(std::fs::rename(&self.path, &self.destination))
    }
}

impl Drop for PartFile {
    fn drop(&mut self) {
        if self.path != self.destination {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

enum Sink {
    Plain(BufWriter<File>),
    Packed(Box<GzEncoder<File>>),
}

/// A file that is written piece by piece. A name that ends in `.gz` gets the text packed.
pub struct OutputFile {
    sink: Sink,
    part: PartFile,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<Self> {
        let part = PartFile::of(path)?;
        let file = part.checked(File::create(part.path()))?;
        let sink = if is_gzip(path) {
            Sink::Packed(Box::new(GzEncoder::new(file, Compression::best())))
        } else {
            Sink::Plain(BufWriter::new(file))
        };
        Ok(Self { sink, part })
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        self.part.checked(match &mut self.sink {
            Sink::Plain(file) => file.write_all(text.as_bytes()),
            Sink::Packed(file) => file.write_all(text.as_bytes()),
        })
    }

    pub fn finish(self) -> Result<()> {
        self.part.checked(match self.sink {
            Sink::Plain(mut file) => file.flush(),
            Sink::Packed(file) => file.finish().map(drop),
        })?;
        self.part.put_in_place()
    }
}

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    let mut file = OutputFile::create(path)?;
    file.write(text)?;
    file.finish()
}
