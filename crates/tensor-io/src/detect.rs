//! Tells the format from the first bytes, and names what people get in place of the file that they wanted.

use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use tensor_core::Result;
use tensor_core::internal::{bail, ensure};

use crate::archive::Archive;
use crate::catalog::Opened;
use crate::checked::read_vec;
use crate::input::Input;
use crate::shards::Index;
use crate::{Format, binary, gguf, limits, npy, npz, safetensors, text, torch};

/// Enough to tell every format.
pub const HEAD_BYTES: usize = 512;
const TAR_MAGIC_AT: usize = 257;

pub enum Content<'a> {
    Tensors(Opened<'a>),
    Index(Index),
    Split(gguf::read::Part<'a>),
}

/// As [`open`]. The first byte of a safetensors file may be a digit, and only the name tells that from a table.
pub fn open_named<'a>(input: Input<'a>, path: &Path) -> Result<Content<'a>> {
    if matches!(Format::from_path(path), Ok(Format::Safetensors)) && input.len() == 1 {
        bail!(Format, "truncated: the file has one byte");
    }
    open(input)
}

pub fn open(mut input: Input<'_>) -> Result<Content<'_>> {
    let len = input.len();
    ensure!(len > 0, Format, "the file is empty");
    let mut head = vec![0; len.min(HEAD_BYTES as u64) as usize];
    input.read_at(0, &mut head)?;

    let starts_with = |magic: &[u8]| head.iter().zip(magic).all(|(a, b)| a == b);
    let opened = if starts_with(npy::MAGIC) {
        npy::open(input)
    } else if starts_with(binary::MAGIC) {
        binary::open(input)
    } else if head.starts_with(gguf::MAGIC) && head.iter().take(8).any(|&byte| byte == 0) {
        // The version tells it from a table whose header starts with these letters.
        return gguf::read::open(input);
    } else if starts_with(b"PK\x03\x04") || starts_with(b"PK\x05\x06") {
        let archive = Archive::open(input)?;
        match torch::zipped::root(&archive) {
            Some(root) => torch::zipped::open(archive, &root),
            None => npz::open(archive),
        }
    } else if head.get(8) == Some(&b'{') && head[..8].contains(&0) {
        safetensors::open(input)
    } else if torch::legacy::starts(&head) {
        torch::legacy::open(input)
    } else if head.get(TAR_MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"ustar")) && head.contains(&0) {
        bail!(
            Unsupported,
            "this is a tar archive: unpack it, or if PyTorch 0.1 wrote it, save it again with torch.save"
        )
    } else {
        return open_text(&mut input, len, &head);
    };
    opened.map(Content::Tensors)
}

fn open_text<'a>(input: &mut dyn Read, len: u64, head: &[u8]) -> Result<Content<'a>> {
    check_not_binary(head)?;
    if check_not_stand_in(head)?.starts_with('{') {
        limits::check_header(len, limits::HEADER_BYTES)?;
        return Index::parse(&text::decode(read_vec(input, len)?)?).map(Content::Index);
    }
    text::open(&text::decode(read_vec(input, len)?)?).map(Content::Tensors)
}

pub fn check_not_binary(head: &[u8]) -> Result<()> {
    // Only what JSON escapes counts as binary, since any other character may stand in a name in our text.
    if UTF_8.decode(head).0.chars().any(|c| c < ' ' && !c.is_whitespace()) {
        let magic = head[..head.len().min(8)].escape_ascii();
        bail!(Format, "unknown format: it starts with \"{magic}\", which is neither text nor a known magic number");
    }
    Ok(())
}

/// Refuses text that a download left in place of a file. Gives its start, in lower case.
pub fn check_not_stand_in(head: &[u8]) -> Result<String> {
    let start = UTF_8.decode(head).0.trim_start().to_lowercase();
    if start.starts_with("version https://git-lfs") {
        bail!(Format, "this is a Git LFS pointer, not the file itself: run `git lfs pull`");
    }
    if start.starts_with('<') && ["<!doctype", "<html", "<head", "<body", "<?xml"].iter().any(|tag| start.contains(tag))
    {
        bail!(Format, "this is an HTML page, not the file itself: the download failed or needs a login");
    }
    Ok(start)
}
