//! Launching a kernel on the calling thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use smallvec::SmallVec;

use super::frame::{Frame, KernelRole, Place, Role, Setup};
use super::openmp::{self, fortran};
use super::program::Program;
use super::{call, threads};
use crate::address::DeviceAddr;
use crate::backend::{Convention, Launch, LaunchBounds, Result};
use crate::error::DeviceError;

/// Arguments travel on the stack, and this many take 32 KiB of it.
const MAX_ARGUMENTS: usize = 4096;
const MAKES_NO_CALLS: u8 = 1;
const MAKES_CALLS: u8 = 2;

pub struct CpuKernel {
    entry: DeviceAddr,
    program: Arc<Program>,
    /// Set for flang's kernels, which are written for a GPU: each team runs the whole kernel.
    gpu_style: Option<fortran::Mode>,
    last_demand: AtomicU32,
    /// What its launches have shown of its use of OpenMP. 0 before the first, and it only rises.
    habit: AtomicU8,
}

impl CpuKernel {
    pub fn new(entry: DeviceAddr, program: Arc<Program>, gpu_style: Option<fortran::Mode>) -> Self {
        Self { entry, program, gpu_style, last_demand: AtomicU32::new(0), habit: AtomicU8::new(0) }
    }

    #[inline]
    pub fn run(&self, launch: Launch<'_>) -> Result<()> {
        let (arguments, bounds) = (&*launch.arguments, launch.bounds);
        if arguments.len() > MAX_ARGUMENTS {
            return Err(too_many_arguments(arguments.len()));
        }
        let (convention, place) = (launch.convention, Place::of_kernel(&self.program, bounds.threads[0])?);
        if !(launch.is_nowait && self.ran_on_spare_thread(place, convention, arguments, bounds)) {
            self.run_here(place, convention, arguments, bounds);
        }
        Ok(())
    }

    /// libomp hands a new `nowait` task to whatever team its helper thread is in at that moment, and
    /// crashes if that is a kernel's. So a helper runs only kernels known to make no OpenMP call.
    #[inline(never)]
    fn ran_on_spare_thread(
        &self,
        place: Place,
        convention: Convention,
        arguments: &[u64],
        bounds: &LaunchBounds,
    ) -> bool {
        self.habit.load(Relaxed) != MAKES_NO_CALLS
            && openmp::is_nowait_helper()
            && threads::run_on_spare_thread(&|| self.run_here(place, convention, arguments, bounds))
    }

    #[inline(always)]
    fn run_here(&self, place: Place, convention: Convention, arguments: &[u64], bounds: &LaunchBounds) {
        let role = KernelRole { last_demand: &self.last_demand, trip_count: bounds.trip_count, clauses: (0, 0).into() };
        let frame = Frame::new(place, Setup::Pending, Role::Kernel(role));
        openmp::run_as_initial_thread(&frame, || match self.gpu_style {
            Some(mode) if bounds.has_teams && bounds.teams[0] != 1 => {
                fortran::run_teams(mode, bounds.teams[0], &move || self.call(convention, arguments))
            }
            _ => self.call(convention, arguments),
        });
        let habit = if frame.setup.get() == Setup::Pending { MAKES_NO_CALLS } else { MAKES_CALLS };
        if self.habit.load(Relaxed) < habit {
            self.habit.fetch_max(habit, Relaxed);
        }
    }

    #[inline(always)]
    fn call(&self, convention: Convention, arguments: &[u64]) {
        // SAFETY: the compiler built the kernel and its launch to match, in this convention.
        unsafe {
            match convention {
                Convention::Plain | Convention::EnvironmentFirst => call::with_words(self.entry.0, arguments),
                Convention::EnvironmentLast => call_with_slots(self.entry, arguments),
            }
        }
    }
}

/// # Safety
/// The kernel takes one array: the address of each of these arguments.
#[inline(never)]
unsafe fn call_with_slots(kernel: DeviceAddr, arguments: &[u64]) {
    let slots: SmallVec<[*const u64; 64]> = arguments.iter().map(std::ptr::from_ref).collect();
    // SAFETY: the caller's contract.
    unsafe { call::with_words(kernel.0, &[call::word(slots.as_ptr())]) };
}

#[cold]
fn too_many_arguments(count: usize) -> DeviceError {
    DeviceError::failed(format!(
        "the kernel has {count} arguments, and a CPU device takes at most {MAX_ARGUMENTS}; gather variables in a struct"
    ))
}
