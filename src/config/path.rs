//! Placeholders in the names of output files.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, process};

use super::Rank;

/// Replaces `%p` by the process id, `%r` by the rank (0 outside a job), `%h` by the host's name and
/// `%%` by `%`. Any other `%` stays. Call it when the file is written, so that a forked child gets
/// a name of its own.
pub fn expand_path(pattern: &Path, rank: Rank) -> PathBuf {
    let mut path = Vec::new();
    let mut bytes = pattern.as_os_str().as_bytes().iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match bytes.next_if(|next| byte == b'%' && b"prh%".contains(next)) {
            Some(b'p') => path.extend(process::id().to_string().bytes()),
            Some(b'r') => path.extend(rank.global.or(rank.local).unwrap_or(0).to_string().bytes()),
            Some(b'h') => path.extend(host_name().bytes()),
            _ => path.push(byte),
        }
    }
    OsString::from_vec(path).into()
}

/// The pattern that [`expand_path`] turns into exactly `path`.
pub fn literal_path(path: &Path) -> PathBuf {
    let pieces: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b'%').collect();
    OsString::from_vec(pieces.join(b"%%".as_slice())).into()
}

fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").map_or_else(|_| "localhost".into(), |name| name.trim().into())
}
