//! A log in the host's files: `NAME`, then `NAME.OFFSET`.

use std::io::{self, Cursor, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fs_err::File;

use super::PIECE_BYTES;
use crate::error::Result;
use crate::host::files;

pub struct Writer {
    path: PathBuf,
    piece: Piece,
}

impl Writer {
    /// Replaces the log that is there.
    pub fn create(path: &Path) -> Result<Self> {
        starts(path)?.into_iter().try_for_each(|start| files::remove(&piece_path(path, start)))?;
        Ok(Self { path: path.to_owned(), piece: Piece { start: 0, file: File::create(path)? } })
    }

    pub fn append(&mut self, line: &str) -> Result<()> {
        let start = self.piece.position()?;
        if start - self.piece.start >= PIECE_BYTES {
            for old in starts(&self.path)?.into_iter().filter(|old| *old < self.piece.start) {
                files::remove(&piece_path(&self.path, old))?;
            }
            self.piece = Piece { start, file: File::create(piece_path(&self.path, start))? };
        }
        Ok(self.piece.file.write_all(format!("{line}\n").as_bytes())?)
    }
}

/// Says where output was dropped. After its end it can be read again, for what has come since.
pub struct Reader {
    path: PathBuf,
    piece: Option<Piece>,
    notice: Cursor<String>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let reader = Self { path: path.to_owned(), piece: None, notice: Cursor::default() };
        Ok((!starts(path)?.is_empty()).then_some(reader))
    }

    /// Moves on from a piece that was read to its end. Returns whether there may be more to read now.
    fn advance(&mut self) -> io::Result<bool> {
        let is_deleted = self.piece.as_ref().map(|piece| piece.file.metadata()).transpose()?.map(|it| it.nlink() == 0);
        let is_later = |start: &u64| self.piece.as_ref().is_none_or(|piece| *start > piece.start);
        let next = starts(&self.path)?.into_iter().filter(is_later).min();
        let mut position = 0;
        if let Some(piece) = &mut self.piece {
            position = piece.position()?;
            // Measured after the listing: a piece is whole once it has a successor.
            let end = piece.start + piece.file.metadata()?.len();
            if end > position {
                return Ok(true);
            }
            // The log has begun again.
            if end < position || (is_deleted == Some(true) && next.is_none()) {
                self.piece = None;
                return Ok(true);
            }
        }
        let Some(start) = next else { return Ok(false) };
        match File::open(piece_path(&self.path, start)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            file => self.piece = Some(Piece { start, file: file? }),
        }
        if start > position {
            self.notice = Cursor::new(format!("[bothy: {} bytes of output were dropped here]\n", start - position));
        }
        Ok(true)
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = match &mut self.piece {
                Some(piece) => (&mut self.notice).chain(&mut piece.file).read(buffer)?,
                None => 0,
            };
            if count > 0 || buffer.is_empty() || !self.advance()? {
                return Ok(count);
            }
        }
    }
}

struct Piece {
    start: u64,
    file: File,
}

impl Piece {
    fn position(&mut self) -> io::Result<u64> {
        Ok(self.start + self.file.stream_position()?)
    }
}

fn piece_path(log: &Path, start: u64) -> PathBuf {
    if start == 0 { log.to_owned() } else { log.with_added_extension(start.to_string()) }
}

fn starts(log: &Path) -> io::Result<Vec<u64>> {
    let names = files::names_in(log.parent().unwrap_or(log)).map_err(|error| io::Error::other(error.message))?;
    let start_of = |name: &String| {
        // No piece begins sooner, which tells them from a numbered copy such as `NAME.1`.
        let start = name.rsplit('.').next()?.parse().ok().filter(|start| *start >= PIECE_BYTES).unwrap_or(0);
        (piece_path(log, start).file_name()? == name.as_str()).then_some(start)
    };
    Ok(names.iter().filter_map(start_of).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rest(reader: &mut Reader) -> String {
        io::read_to_string(reader).unwrap()
    }

    #[test]
    fn a_flood_is_capped_and_readers_miss_only_what_they_are_told_of() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("setup.log");
        assert!(Reader::open(&path).unwrap().is_none());
        let mut writer = Writer::create(&path).unwrap();
        let [mut follower, mut laggard] = [(); 2].map(|()| Reader::open(&path).unwrap().unwrap());
        assert_eq!(rest(&mut laggard), "");
        let lines = Vec::from_iter((10..46).map(|number| format!("{number}{}\n", "x".repeat((1 << 20) - 3))));
        for line in &lines {
            writer.append(line.trim_end()).unwrap();
            assert!(rest(&mut follower) == *line);
        }
        assert!(files::disk_use(folder.path()) <= 2 * PIECE_BYTES);
        let dropped = |mib: u64| format!("[bothy: {} bytes of output were dropped here]\n", mib << 20);
        assert!(rest(&mut Reader::open(&path).unwrap().unwrap()) == dropped(24) + &lines[24..].concat());
        assert!(rest(&mut laggard) == lines[..8].concat() + &dropped(16) + &lines[24..].concat());

        Writer::create(&path).unwrap().append("again").unwrap();
        assert_eq!(rest(&mut follower), "again\n");
        assert_eq!(files::names_in(folder.path()).unwrap(), ["setup.log"]);
        fs_err::write(&path, "cut\n").unwrap();
        assert_eq!(rest(&mut follower), "cut\n");
    }
}
