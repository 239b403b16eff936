//! The host's side of a staged copy.

use std::ptr;

use super::stream::row_starts;
use crate::backend::Rows;

/// # Safety
/// `from` can be read and `to` written for `len` bytes.
pub unsafe fn bytes(to: usize, from: usize, len: usize) {
    // SAFETY: the caller's contract.
    unsafe { ptr::copy(ptr::with_exposed_provenance::<u8>(from), ptr::with_exposed_provenance_mut(to), len) }
}

/// # Safety
/// As for [`bytes`], for every row.
pub unsafe fn rows(to: usize, from: usize, rows: Rows) {
    // SAFETY: the caller's contract.
    row_starts(to, from, rows).for_each(|(to, from)| unsafe { bytes(to, from, rows.len) });
}
