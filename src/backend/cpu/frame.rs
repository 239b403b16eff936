//! Which device the calling thread is working for.

use std::cell::Cell;
use std::ptr;

use super::module::Program;
use crate::address::DeviceNumber;
use crate::backend::Result;
use crate::error::DeviceError;

/// How many kernels may enclose one another.
const MAX_DEPTH: u32 = 16;

pub struct Frame {
    pub program: *const Program,
    outer: *const Frame,
    depth: u32,
}

thread_local! {
    static CURRENT: Cell<*const Frame> = const { Cell::new(ptr::null()) };
}

/// Runs `code` as a kernel of `program`.
#[inline]
pub fn run_on_device(program: &Program, code: impl FnOnce()) -> Result<()> {
    let outer = CURRENT.get();
    // SAFETY: a frame outlives the code that runs under it.
    let depth = unsafe { outer.as_ref() }.map_or(1, |outer| outer.depth + 1);
    if depth > MAX_DEPTH {
        return Err(DeviceError::failed(format!("target regions are nested more than {MAX_DEPTH} deep")));
    }
    let frame = Frame { program, outer, depth };
    CURRENT.set(&frame);
    code();
    CURRENT.set(outer);
    Ok(())
}

pub fn current_program<'a>() -> Option<&'a Program> {
    // SAFETY: a frame and its program outlive the code that runs under them.
    unsafe { CURRENT.get().as_ref().map(|frame| &*frame.program) }
}

/// The devices whose kernels enclose the calling code, outermost first. Empty on the host.
pub fn enclosing_devices() -> Vec<DeviceNumber> {
    // SAFETY: a frame and its program outlive the code that runs under them.
    let mut devices: Vec<_> = unsafe {
        std::iter::successors(CURRENT.get().as_ref(), |frame| frame.outer.as_ref())
            .map(|frame| (*frame.program).device)
            .collect()
    };
    devices.reverse();
    devices
}

/// The innermost of [`enclosing_devices`].
pub fn current_device() -> Option<DeviceNumber> {
    current_program().map(|program| program.device)
}
