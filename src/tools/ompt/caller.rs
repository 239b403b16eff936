//! The return address into the program. Unwinding finds it, so that the entry points need not
//! carry it, and programs without a tool pay nothing.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use super::abi::Address;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> Address;

    // The linker defines both for the object that holds this code.
    static __ehdr_start: u8;
    static _etext: u8;
}

const KEEP_UNWINDING: c_int = 0;
const STOP_UNWINDING: c_int = 4;

fn our_code() -> Range<Address> {
    (&raw const __ehdr_start).addr()..(&raw const _etext).addr()
}

/// The innermost return address outside this library, or 0.
pub fn return_address() -> Address {
    /// # Safety
    /// `frame` is the unwinder's, and `found` points to an `Address`.
    unsafe extern "C" fn visit(frame: *mut c_void, found: *mut c_void) -> c_int {
        // SAFETY: the function's contract.
        let address = unsafe { _Unwind_GetIP(frame) };
        if our_code().contains(&address) {
            return KEEP_UNWINDING;
        }
        // SAFETY: the function's contract.
        unsafe { *found.cast() = address };
        STOP_UNWINDING
    }
    let mut found: Address = 0;
    // SAFETY: `found` is what `visit` expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
    found
}
