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

    pub fn tell_notices(&self, progress: &dyn Progress) {
        let of_the_host = self.far().and_then(|far| far.take_notices().ok()).unwrap_or_default();
        self.notices().take().iter().chain(&of_the_host).for_each(|notice| progress.note(notice));
    }
}

impl Notices {
    /// Each is given once.
    pub fn take(&self) -> Vec<String> {
        let taken = self.0.with_extension(std::process::id().to_string());
        let text = std::fs::rename(&self.0, &taken).and_then(|()| std::fs::read_to_string(&taken));
        let _ = std::fs::remove_file(taken);
        text.unwrap_or_default().lines().map(str::to_owned).collect()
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
