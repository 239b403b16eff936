//! What we ask of the host OpenMP runtime. Each call has an answer for a process without one.

use std::ffi::{CStr, c_void};
use std::ptr::null;

use super::layout::{Dependence, Loc};
use crate::runtime::Pending;
use crate::sys::LibompSymbol;

/// The start of `kmp_task_t`, and our job after room for the rest of it.
#[repr(C)]
struct Task {
    libomps: [usize; 8],
    job: *mut Job,
}

type Job = Box<dyn FnOnce() + Send>;
type TaskEntry = unsafe extern "C" fn(i32, *mut Task) -> i32;
type Dependences = *const Dependence;

macro_rules! libomp_routines {
    ($($name:ident = $symbol:literal: fn($($parameter:ty),*) $(-> $result:ty)?;)*) => {$(
        static $name: LibompSymbol<unsafe extern "C" fn($($parameter),*) $(-> $result)?> = {
            const SYMBOL: &CStr = $symbol;
            // SAFETY: the signatures below are those that compilers call these routines with.
            unsafe { LibompSymbol::new(SYMBOL) }
        };
    )*};
}

libomp_routines! {
    DEFAULT_DEVICE = c"omp_get_default_device": fn() -> i32;
    THREAD = c"__kmpc_global_thread_num": fn(Loc<'_>) -> i32;
    HAS_TASK_TEAM = c"__kmpc_omp_has_task_team": fn(i32) -> bool;
    ASYNC_HANDLE = c"__kmpc_omp_get_target_async_handle_ptr": fn(i32) -> *mut *mut c_void;
    NEW_TASK = c"__kmpc_omp_target_task_alloc": fn(Loc<'_>, i32, i32, usize, usize, TaskEntry, i64) -> *mut Task;
    START_TASK = c"__kmpc_omp_task_with_deps": fn(Loc<'_>, i32, *mut Task, i32, Dependences, i32, Dependences) -> i32;
    WAIT_FOR_DEPENDENCES = c"__kmpc_omp_wait_deps": fn(Loc<'_>, i32, i32, Dependences, i32, Dependences);
}

#[inline(always)]
pub fn default_device() -> i32 {
    // SAFETY: the routine has no preconditions.
    DEFAULT_DEVICE.get().map_or(0, |routine| unsafe { routine() })
}

fn thread() -> Option<i32> {
    // SAFETY: the location may be null.
    THREAD.get().map(|routine| unsafe { routine(None) })
}

/// Where the running task can leave unfinished work. libomp then keeps the task open, and calls
/// `__tgt_target_nowait_query` until the place is empty again.
pub struct AsyncSlot(*mut *mut c_void);

impl AsyncSlot {
    /// `None` if libomp could not come back to this task, so that the caller must block.
    pub fn of_running_task() -> Option<Self> {
        let (thread, has_task_team, handle) = (thread()?, HAS_TASK_TEAM.get()?, ASYNC_HANDLE.get()?);
        // SAFETY: `thread` is the caller's own number, and a non-null result points into its task.
        unsafe {
            let slot = has_task_team(thread).then(|| handle(thread))?;
            (!slot.is_null() && (*slot).is_null()).then_some(Self(slot))
        }
    }

    pub fn fill(self, pending: Pending) {
        // SAFETY: the slot is in the task that is still running on this thread.
        unsafe { *self.0 = Box::into_raw(Box::new(pending)).cast() }
    }
}

/// # Safety
/// `slot` is a task's, as libomp passes it.
#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_target_nowait_query(slot: Option<&mut *mut Pending>) {
    let Some(slot) = slot.filter(|slot| !slot.is_null()) else { return };
    // SAFETY: only `AsyncSlot::fill` puts anything there, and one thread runs a task at a time.
    unsafe {
        if (**slot).is_finished() {
            drop(Box::from_raw(std::mem::take(slot)));
        } else {
            // libomp asks again at once, and a worker may need this core.
            std::thread::yield_now();
        }
    }
}

unsafe extern "C" fn run_task(_thread: i32, task: *mut Task) -> i32 {
    // SAFETY: `spawn_target_task` stored the job, and libomp runs a task's entry once.
    unsafe { Box::from_raw((*task).job)() };
    0
}

/// Runs `job` as a deferred target task with these dependences.
pub fn spawn_target_task(device: i32, dependences: &[Dependence], job: Job) {
    const TIED: i32 = 1;
    let (Some(thread), Some(new_task), Some(start_task)) = (thread(), NEW_TASK.get(), START_TASK.get()) else {
        return job();
    };
    // libomp writes to the list while it merges duplicates.
    let mut dependences = dependences.to_vec();
    // SAFETY: the task is as large as `Task`, and is filled before it can start.
    unsafe {
        let task = new_task(None, thread, TIED, size_of::<Task>(), 0, run_task, device.into());
        (*task).job = Box::into_raw(Box::new(job));
        start_task(None, thread, task, dependences.len() as i32, dependences.as_mut_ptr(), 0, null());
    }
}

/// Waits for the sibling tasks that these dependences name.
///
/// # Safety
/// `list` holds `count` records, and `thread` is the caller's number in libomp.
pub unsafe fn wait_for_dependences(location: Loc<'_>, thread: i32, count: i32, list: Dependences) {
    if let Some(wait) = WAIT_FOR_DEPENDENCES.get().filter(|_| count > 0) {
        // SAFETY: the caller's contract.
        unsafe { wait(location, thread, count, list, 0, null()) }
    }
}
