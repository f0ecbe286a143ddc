//! Checks the names that become paths in the cache. File names come from a model's own files, and commits and etags from
//! a server, so none of them is trusted.

/// The hub's limit on an owner's or a repository's name.
const MAX_ID_PART: usize = 96;
/// The limit of common file systems.
const MAX_PATH_PART: usize = 255;

/// Whether `id` is `name` or `owner/name`, by the hub's rules. `--` stands for the slash in the cache, so no id has it.
pub(crate) fn is_id(id: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_part = |part: &str| {
        part.len() <= MAX_ID_PART
            && part.starts_with(is_word)
            && part.ends_with(is_word)
            && part.chars().all(|c| is_word(c) || c == '-' || c == '.')
    };
    id.splitn(2, '/').all(is_part) && !id.contains("--") && !id.contains("..")
}

/// Whether `revision` is a commit's full hash, which cannot come to mean other files.
pub(crate) fn is_commit(revision: &str) -> bool {
    is_hex(revision, 40)
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether `part` names an entry directly inside a folder, on every system. Windows drops trailing dots and spaces, and
/// reads a colon as a drive or a stream.
pub(crate) fn is_path_part(part: &str) -> bool {
    part.len() <= MAX_PATH_PART
        && !part.trim_end_matches(['.', ' ']).is_empty()
        && !part.contains(|c: char| c.is_control() || matches!(c, '/' | '\\' | ':'))
}

/// Whether `path`, with slashes between its parts, stays inside the folder that it starts from.
pub(crate) fn is_relative_path(path: &str) -> bool {
    path.split('/').all(is_path_part)
}
