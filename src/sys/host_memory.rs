//! Access to the program's memory. Every function here rests on the contract of [`HostAddr`]:
//! the program vouched for the address when it handed it to us.

use std::ffi::CStr;

use crate::address::HostAddr;

/// The text at `address`, or `None` for null.
pub fn host_string(address: HostAddr) -> Option<String> {
    // SAFETY: the compiler ends its strings with a zero, and names are dropped with their library.
    (!address.is_null()).then(|| unsafe { CStr::from_ptr(address.as_ptr()) }.to_string_lossy().into_owned())
}

/// Lends `len` bytes at `address` to `reader`.
pub fn read_host<R>(address: HostAddr, len: usize, reader: impl FnOnce(&[u8]) -> R) -> R {
    if len == 0 {
        return reader(&[]);
    }
    // SAFETY: the program named this range in the construct or call that is under way.
    reader(unsafe { std::slice::from_raw_parts(address.as_ptr(), len) })
}

/// The pointer stored at `address`, which a packed structure may leave unaligned.
pub fn read_host_word(address: HostAddr) -> usize {
    // SAFETY: the compiler passed `address` as that of a pointer variable.
    unsafe { address.as_ptr::<usize>().read_unaligned() }
}

pub fn write_host_word(address: HostAddr, value: usize) {
    // SAFETY: the compiler passed `address` as a place for a result.
    unsafe { address.as_ptr::<usize>().write_unaligned(value) }
}

pub fn copy_host(to: HostAddr, from: HostAddr, len: usize) {
    // SAFETY: the program named both ranges in the call that is under way.
    unsafe { std::ptr::copy(from.as_ptr::<u8>(), to.as_ptr(), len) }
}

pub fn fill_host(to: HostAddr, value: u8, len: usize) {
    // SAFETY: the program named this range in the call that is under way.
    unsafe { to.as_ptr::<u8>().write_bytes(value, len) }
}

/// Constant data of the program itself, which is never unmapped.
pub fn program_bytes(address: HostAddr, len: usize) -> &'static [u8] {
    // SAFETY: the program registered this range as one of its own images.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address.as_ptr(), len) } }
}

/// Memory from the C heap, for the program to use.
pub fn allocate_host(len: usize, align: usize) -> Option<HostAddr> {
    let mut address = std::ptr::null_mut();
    // SAFETY: the result goes to a local, and a bad alignment or size only makes the call fail.
    (unsafe { libc::posix_memalign(&mut address, align, len) } == 0).then(|| HostAddr::of(address))
}

pub fn free_host(address: HostAddr) {
    // SAFETY: the caller has just taken the address out of its record of live blocks.
    unsafe { libc::free(address.as_ptr()) }
}

/// Starts bringing the cache line at `address` in. Any address will do, even a bad one.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe { std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast()) }
}
