//! Zip archives, with their declared sizes checked and their checksums verified.

use std::io::{self, Read};

use tensor_core::internal::ensure;
use tensor_core::{Error, ErrorKind, Result};
use zip::read::{ArchiveOffset, Config, ZipReadOptions};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::checked::{check_present, read_error};
use crate::input::Input;
use crate::limits;

/// No deflate stream inflates further than this.
const DEFLATE_RATIO: u64 = 1032;

pub struct Archive<'a> {
    zip: ZipArchive<Input<'a>>,
    /// The bytes in the file.
    pub len: u64,
    pub members: Vec<Member>,
    /// `torch.save` can be told to leave every CRC at 0.
    pub zero_crc_is_absent: bool,
}

pub struct Member {
    pub name: String,
    pub len: u64,
    crc: u32,
}

impl<'a> Archive<'a> {
    pub fn open(input: Input<'a>) -> Result<Archive<'a>> {
        let len = input.len();
        // Left to guess where the archive starts, the crate misreads some of PyTorch's files.
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let zip = ZipArchive::with_config(config, input).map_err(zip_error)?;
        ensure!(!zip.has_duplicate_names(), Format, "duplicate name: two members of the archive share one");
        let (mut members, mut stored, mut inflated) = (Vec::new(), 0u64, 0u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_data(index).map_err(zip_error)?;
            let ratio = if entry.compression() == CompressionMethod::Stored { 1 } else { DEFLATE_RATIO };
            check_present(entry.size(), entry.compressed_size().saturating_mul(ratio))?;
            stored = stored.saturating_add(entry.compressed_size());
            inflated = inflated.saturating_add(entry.size());
            members.push(Member {
                name: entry.name().map_err(zip_error)?.into(),
                len: entry.size(),
                crc: entry.crc32(),
            });
        }
        // Members that share their bytes add up to more than the file.
        check_present(stored, len)?;
        limits::check_inflation(inflated, len)?;
        Ok(Archive { zip, len, members, zero_crc_is_absent: false })
    }

    /// Hands a member to `read`. Its checksum is verified only if that reads to the end.
    pub fn with_member<T>(&self, index: usize, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let options = ZipReadOptions::new().ignore_crc32(self.zero_crc_is_absent && self.members[index].crc == 0);
        // A clone shares the directory and has its own position, so threads can read side by side.
        read(&mut self.zip.clone().by_index_with_options(index, options).map_err(zip_error)?)
    }

    /// Fills `bytes` from `offset` in a member, and reads on to its end, where the checksum is verified.
    pub fn read(&self, index: usize, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let len = self.members[index].len;
        self.with_member(index, |member| {
            let mut member = member.take(len + 1);
            io::copy(&mut (&mut member).take(offset), &mut io::sink()).map_err(read_error)?;
            member.read_exact(bytes).map_err(read_error)?;
            io::copy(&mut member, &mut io::sink()).map_err(read_error)?;
            ensure!(member.limit() == 1, Format, "damaged data: a member does not have its declared {len} bytes");
            Ok(())
        })
    }
}

pub fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => read_error(error),
        ZipError::InvalidArchive(_) => Error::new(ErrorKind::Format, format!("truncated or damaged: {error}")),
        _ => Error::new(ErrorKind::Unsupported, error.to_string()),
    }
}
