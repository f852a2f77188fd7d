//! What the processes that work while no command runs leave to be told.

use std::io::Write;
use std::path::PathBuf;

use super::Machines;
use crate::progress::Progress;
use crate::store::{self, Store};

/// A named host can add to them.
const MAX_BYTES: usize = 256 << 10;

/// Keeps notes and warnings for the user's next command.
pub struct Notices(PathBuf);

impl Machines {
    pub fn notices(&self) -> Notices {
        Notices::of(&self.store)
    }

    pub fn tell_notices(&self, progress: &dyn Progress) {
        self.notices().take().iter().for_each(|notice| progress.note(notice));
    }
}

impl Notices {
    pub fn of(store: &Store) -> Self {
        Self(store.state_dir.join("notices"))
    }

    /// Each is given once.
    pub fn take(&self) -> Vec<String> {
        let taken = self.0.with_extension(store::new_id());
        let text = std::fs::rename(&self.0, &taken).and_then(|()| std::fs::read_to_string(&taken));
        let _ = std::fs::remove_file(taken);
        text.unwrap_or_default().lines().map(str::to_owned).collect()
    }
}

impl Progress for Notices {
    fn note(&self, message: &str) {
        let line = format!("{}\n", message.replace('\n', " "));
        // A watcher may meet the same fault at each look.
        let known = std::fs::read_to_string(&self.0).unwrap_or_default();
        if !known.contains(&line) && known.len() + line.len() <= MAX_BYTES {
            let file = std::fs::OpenOptions::new().append(true).create(true).open(&self.0);
            // Nobody is there to be told that this failed.
            let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
        }
    }

    fn warn(&self, message: &str) {
        self.note(message);
    }
}
