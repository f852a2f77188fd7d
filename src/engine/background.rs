//! What the processes that work while no command runs leave to be told.

use std::io::Write;
use std::path::PathBuf;

use super::Machines;
use crate::progress::Progress;

/// Keeps notes and warnings for the user's next command.
pub struct Notices(PathBuf);

impl Machines {
    pub fn notices(&self) -> Notices {
        Notices(self.store.state_dir.join("notices"))
    }
}

impl Notices {
    /// Each is told once.
    pub fn tell(&self, progress: &dyn Progress) {
        let taken = self.0.with_extension(std::process::id().to_string());
        if std::fs::rename(&self.0, &taken).is_ok() {
            std::fs::read_to_string(&taken).unwrap_or_default().lines().for_each(|notice| progress.note(notice));
            let _ = std::fs::remove_file(taken);
        }
    }
}

impl Progress for Notices {
    fn note(&self, message: &str) {
        let line = format!("{}\n", message.replace('\n', " "));
        // A watcher may meet the same fault at each look.
        if !std::fs::read_to_string(&self.0).unwrap_or_default().contains(&line) {
            let file = std::fs::OpenOptions::new().append(true).create(true).open(&self.0);
            // Nobody is there to be told that this failed.
            let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
        }
    }

    fn warn(&self, message: &str) {
        self.note(message);
    }
}
