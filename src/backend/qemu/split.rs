//! Taking one block's pages out of QEMU's migration stream, into a file that many guests can map.
//!
//! QEMU leaves a block out by itself only if its guest has been writing to such a file.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};

const PAGE_BYTES: usize = 4096;
/// The bytes that begin a section.
const START: u8 = 1;
const PART: u8 = 2;
const END: u8 = 3;
/// aarch64 adds one to the configuration.
const SUBSECTION: u8 = 5;
const CONFIGURATION: u8 = 7;
const COMMAND: u8 = 8;
const FOOTER: u8 = 0x7e;
/// The low bits of a record in a section of memory.
const ZEROS: u64 = 0x02;
const SIZES: u64 = 0x04;
const PAGE: u64 = 0x08;
const LAST: u64 = 0x10;
const SAME_BLOCK: u64 = 0x20;
const FLUSH: u64 = 0x200;

/// Copies the stream up to the first section that is not known to hold pages. What follows can be copied as it is.
/// `pages` has to begin as zeros.
pub fn split(stream: impl BufRead, rest: impl Write, (block, pages): (&str, impl Write + Seek)) -> io::Result<()> {
    let mut splitter = Splitter { stream, rest, block, pages, is_in_block: false, position: 0, furthest: 0 };
    splitter.pass(8)?;
    while splitter.section()? {}
    splitter.rest.flush().and_then(|()| splitter.pages.flush())
}

struct Splitter<'a, R, W, P> {
    stream: R,
    rest: W,
    block: &'a str,
    pages: P,
    is_in_block: bool,
    position: u64,
    furthest: u64,
}

impl<R: BufRead, W: Write, P: Write + Seek> Splitter<'_, R, W, P> {
    /// Says whether it knew that one.
    fn section(&mut self) -> io::Result<bool> {
        let Some(&kind @ (START | PART | END | SUBSECTION | CONFIGURATION | COMMAND | FOOTER)) =
            self.stream.fill_buf()?.first()
        else {
            return Ok(false);
        };
        self.pass(1)?;
        if kind == SUBSECTION {
            return Ok(
                self.name()? == b"configuration/target-page-bits" && self.number(8)? as u32 == PAGE_BYTES.ilog2()
            );
        }
        let first = self.number(4)?;
        match kind {
            CONFIGURATION => _ = self.pass(first as usize)?,
            COMMAND => _ = self.pass(first as u16 as usize)?,
            START if self.name()? != b"ram" => return Ok(false),
            START => self.pass(8).and_then(|_| self.records())?,
            PART | END => self.records()?,
            _ => {}
        }
        Ok(true)
    }

    fn records(&mut self) -> io::Result<()> {
        loop {
            let mut header = [0; 8];
            self.stream.read_exact(&mut header)?;
            let flags = u64::from_be_bytes(header) % PAGE_BYTES as u64;
            let address = u64::from_be_bytes(header) - flags;
            if matches!(flags & !SAME_BLOCK, PAGE | ZEROS) {
                self.page(header, address, flags)?;
                continue;
            }
            self.rest.write_all(&header)?;
            match flags {
                SIZES => {
                    let mut left = address;
                    while left > 0 {
                        left = left.saturating_sub(self.name().and_then(|_| self.number(8))?);
                    }
                }
                FLUSH => {}
                LAST => return Ok(()),
                _ => return Err(io::Error::other("QEMU's stream has a record of an unknown kind")),
            }
        }
    }

    fn page(&mut self, header: [u8; 8], address: u64, flags: u64) -> io::Result<()> {
        let (mut name, mut page) = (Vec::new(), [0; PAGE_BYTES]);
        if flags & SAME_BLOCK == 0 {
            let length = self.stream.fill_buf()?.first().map_or(0, |&length| u64::from(length));
            self.stream.by_ref().take(1 + length).read_to_end(&mut name)?;
            self.is_in_block = name.get(1..) == Some(self.block.as_bytes());
        }
        let length = if flags & PAGE == 0 { 1 } else { PAGE_BYTES };
        self.stream.read_exact(&mut page[..length])?;
        if !self.is_in_block {
            return [&header, &name[..], &page[..length]].iter().try_for_each(|part| self.rest.write_all(part));
        }
        // Zeros stay a hole, unless the page may have come before.
        if length == PAGE_BYTES || address < self.furthest {
            if address != self.position {
                self.pages.seek(SeekFrom::Start(address))?;
            }
            self.pages.write_all(&page)?;
            self.position = address + PAGE_BYTES as u64;
            self.furthest = self.furthest.max(self.position);
        }
        Ok(())
    }

    fn pass(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes)?;
        self.rest.write_all(&bytes).map(|()| bytes)
    }

    fn number(&mut self, bytes: usize) -> io::Result<u64> {
        Ok(self.pass(bytes)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    fn name(&mut self) -> io::Result<Vec<u8>> {
        self.number(1).and_then(|length| self.pass(length as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(number: u64, flags: u64, block: &[u8], fill: u8) -> Vec<u8> {
        let data = vec![fill; if flags & PAGE == 0 { 1 } else { PAGE_BYTES }];
        [&(number << 12 | flags).to_be_bytes(), block, &data].concat()
    }

    #[test]
    fn only_the_pages_of_the_block_leave_the_stream() {
        let sizes = [&(0x8000 | SIZES).to_be_bytes()[..], b"\x03low\0\0\0\0\0\0\x40\0\x03ram\0\0\0\0\0\0\x40\0"];
        let end = [&LAST.to_be_bytes()[..], b"\x7e\0\0\0\x02"].concat();
        let start = b"QEVM\0\0\0\x03\x07\0\0\0\x02pc\x05\x1econfiguration/target-page-bits\0\0\0\x01\0\0\0\x0c\
                      \x01\0\0\0\x02\x03ram\0\0\0\0\0\0\0\x04";
        let before = [&start[..], &sizes.concat(), &end, b"\x08\0\x0b\0\0\x03\0\0\0\x02"].concat();
        let kept = [record(0, PAGE, b"\x03ram", 9), record(1, ZEROS | SAME_BLOCK, b"", 0)].concat();
        let low = [record(0, PAGE, b"\x03low", 1), record(1, ZEROS | SAME_BLOCK, b"", 0)].concat();
        let more = [record(2, PAGE, b"\x03low", 2), record(0, ZEROS | SAME_BLOCK, b"", 0)].concat();
        let stream = [&before[..], &low, &kept, &more, &end, b"\x04devices"].concat();

        let (mut source, mut rest, mut pages) = (&stream[..], Vec::new(), io::Cursor::new(Vec::new()));
        split(&mut source, &mut rest, ("low", &mut pages)).unwrap();
        assert_eq!((source, rest), (&b"\x04devices"[..], [before, kept, end].concat()));
        assert_eq!(pages.into_inner(), [[0; PAGE_BYTES], [0; PAGE_BYTES], [2; PAGE_BYTES]].concat());
        assert!(split(&stream[..200], io::sink(), ("low", io::Cursor::new(Vec::new()))).is_err());
    }
}
