//! Tells a running process from a dead one, so that the CLI and the server can share a folder.
//! Each holds a lock on a file of its own, which the system lets go however the process ends.

use parking_lot::Mutex;
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

pub struct Owner {
    id: String,
    folder: PathBuf,
    /// The name and handle of each file that this process has locked, its own first.
    locks: Mutex<Vec<(String, File)>>,
}

pub fn lock_for_opening(data: &Path) -> io::Result<File> {
    let file = File::create(data.join("owners").join(".opening"))?;
    file.lock()?;
    Ok(file)
}

impl Owner {
    pub fn claim(data: &Path) -> io::Result<Self> {
        let (id, folder) = (crate::util::seed::new_id(), data.join("owners"));
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join(&id))?;
        lock.lock()?;
        Ok(Self { locks: Mutex::new(vec![(id.clone(), lock)]), id, folder })
    }

    /// Locks `name` until this process ends. Returns false if another process holds it.
    pub fn claim_also(&self, name: &str) -> io::Result<bool> {
        let mut locks = self.locks.lock();
        if !locks.iter().any(|(held, _)| held == name) {
            let file = File::create(self.folder.join(name))?;
            if file.try_lock().is_err() {
                return Ok(false);
            }
            locks.push((name.to_owned(), file));
        }
        Ok(true)
    }

    /// Whether any living process has locked `name`.
    pub fn is_claimed(&self, name: &str) -> bool {
        File::open(self.folder.join(name))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether `other` has died. When that cannot be told, its logs are left alone.
    pub fn outlived(&self, other: &str) -> bool {
        if other == self.id {
            return false;
        }
        let path = self.folder.join(other);
        match File::open(&path) {
            Ok(file) => file.try_lock().is_ok_and(|()| fs::remove_file(&path).is_ok()),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        for (name, _) in self.locks.lock().iter() {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}
