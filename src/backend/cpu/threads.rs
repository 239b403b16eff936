//! Threads that live for one call, so that `fork` and `exit` never find an idle one.
//!
//! They are bare POSIX threads. The standard library's register thread-local destructors as they
//! start, which waits for the loader's lock, and a library constructor that offloads holds it.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use smallvec::SmallVec;

/// Runs `work` on up to `count` new threads and `meanwhile` on this one, waits for all, and
/// returns how many threads could be started.
pub fn run_beside(count: usize, work: &(dyn Fn() + Sync), meanwhile: impl FnOnce()) -> usize {
    extern "C" fn start(work: *mut c_void) -> *mut c_void {
        // SAFETY: this is the address of `work` below, which outlives the thread.
        unsafe { (*work.cast::<&(dyn Fn() + Sync)>())() };
        ptr::null_mut()
    }
    let spawn = |_| {
        let mut thread = MaybeUninit::uninit();
        let work = (&raw const work).cast_mut().cast();
        // SAFETY: the thread is joined before `work` goes, and success fills in `thread`.
        unsafe {
            (libc::pthread_create(thread.as_mut_ptr(), ptr::null(), start, work) == 0).then(|| thread.assume_init())
        }
    };
    let threads: SmallVec<[libc::pthread_t; 8]> = (0..count).map_while(spawn).collect();
    meanwhile();
    for &thread in &threads {
        // SAFETY: each thread is ours and is joined once.
        unsafe { libc::pthread_join(thread, ptr::null_mut()) };
    }
    threads.len()
}
