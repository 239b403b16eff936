//! Threads that help with one call: short-lived ones, and spare ones that never end.
//!
//! They are bare POSIX threads. The standard library's register thread-local destructors as they
//! start, which waits for the loader's lock, and a library constructor that offloads holds it.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex};
use std::{process, ptr};

use once_cell::race::OnceBox;
use smallvec::SmallVec;

type Work<'a> = &'a (dyn Fn() + Sync);

/// # Safety
/// `*work` outlives the thread.
unsafe fn spawn<F: Fn() + Sync>(work: *const F) -> Option<libc::pthread_t> {
    extern "C" fn start<F: Fn()>(work: *mut c_void) -> *mut c_void {
        // SAFETY: the contract of `spawn`.
        unsafe { (*work.cast::<F>())() };
        ptr::null_mut()
    }
    let mut thread = MaybeUninit::uninit();
    // SAFETY: the caller's contract, and success fills in `thread`.
    unsafe {
        let status = libc::pthread_create(thread.as_mut_ptr(), ptr::null(), start::<F>, work.cast_mut().cast());
        (status == 0).then(|| thread.assume_init())
    }
}

/// Runs `work` here and on as many of `helpers` new threads as can be started, and waits for all.
/// They end with the call, so `fork` and `exit` find none idle. `work` must not enter libomp.
pub fn run_with_helpers(helpers: usize, work: impl Fn() + Sync) {
    // SAFETY: the threads are joined before `work` goes.
    let threads: SmallVec<[_; 8]> = (0..helpers).map_while(|_| unsafe { spawn(&work) }).collect();
    work();
    for thread in threads {
        // SAFETY: each thread is ours and is joined once.
        unsafe { libc::pthread_join(thread, ptr::null_mut()) };
    }
}

/// A thread for work in libomp. It must never end: when any thread that libomp knows does, libomp
/// shuts down the helpers that run `nowait` regions.
struct Spare {
    /// A forked child has the record but not the thread.
    process: u32,
    taken: AtomicBool,
    work: Mutex<Option<Work<'static>>>,
    changed: Condvar,
    next: OnceBox<&'static Spare>,
}

/// A list that only grows, so it needs no lock that a fork could leave held.
static SPARES: OnceBox<&'static Spare> = OnceBox::new();

impl Spare {
    fn take() -> Option<&'static Self> {
        let process = process::id();
        let mut all = std::iter::successors(SPARES.get(), |spare| spare.next.get()).copied();
        all.find(|spare| spare.process == process && !spare.taken.swap(true, Ordering::Acquire)).or_else(Self::start)
    }

    fn start() -> Option<&'static Self> {
        let (work, changed, next) = Default::default();
        let spare: &Self =
            Box::leak(Box::new(Self { process: process::id(), taken: true.into(), work, changed, next }));
        // SAFETY: the closure is never freed.
        unsafe { spawn(Box::into_raw(Box::new(|| spare.serve()))) }?;
        let mut link = &SPARES;
        while link.set(Box::new(spare)).is_err() {
            link = &link.get()?.next;
        }
        Some(spare)
    }

    fn serve(&self) {
        while let Some(work) = self.wait_for(Option::is_some) {
            work();
            self.post(None);
        }
    }

    fn post(&self, work: Option<Work<'static>>) {
        *self.work.lock().unwrap() = work;
        self.changed.notify_all();
    }

    fn wait_for(&self, condition: fn(&Option<Work<'static>>) -> bool) -> Option<Work<'static>> {
        *self.changed.wait_while(self.work.lock().unwrap(), |work| !condition(work)).unwrap()
    }
}

/// Runs `work` on an idle thread of ours and waits for it. `false`: no thread could be started.
pub fn run_on_spare_thread(work: Work<'_>) -> bool {
    let Some(spare) = Spare::take() else { return false };
    // SAFETY: the thread has dropped the reference by the time that we return.
    spare.post(Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) }));
    spare.wait_for(Option::is_none);
    spare.taken.store(false, Ordering::Release);
    true
}
