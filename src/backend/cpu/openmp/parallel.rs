//! Parallel regions in a kernel: libomp's, with a frame on each thread and the device's thread limit.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use super::controls::Controls;
use super::initial_thread::ready_frame;
use super::league;
use super::libomp::{Gtid, Ident, Location, NOWHERE, libomp};
use crate::backend::cpu::call::{self, variadic_function};
use crate::backend::cpu::frame::{Frame, Place, Role, Setup};
use crate::backend::cpu::threads;
use crate::error::say;

/// A body that the compiler has outlined.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub location: Location<'a>,
    /// It takes pointers to the thread's two numbers, and then the captures.
    pub function: usize,
    pub captures: &'a [u64],
}

impl Region<'_> {
    /// # Safety
    /// `arguments` are those of a fork: location, capture count, function, captures.
    pub unsafe fn from_fork(arguments: *const u64) -> Self {
        // SAFETY: the caller's contract. The count is 32 bits wide.
        unsafe {
            let [location, count, function] = arguments.cast::<[usize; 3]>().read();
            let captures = slice::from_raw_parts(arguments.add(3), count as u32 as usize);
            Self { location: &*ptr::with_exposed_provenance::<Ident>(location), function, captures }
        }
    }

    /// Runs the body here, as thread 0.
    pub fn run(&self) {
        let gtid = (libomp().global_thread_num)(self.location);
        // SAFETY: the function takes these two and then the captures.
        unsafe { call::with_joined_words(self.function, &[call::word(&gtid), call::word(&0i32)], self.captures) };
    }

    /// Has libomp call `function` on each thread of a new team, with `header` before the captures.
    #[inline]
    fn fork<H: Copy>(&self, threads: Option<u32>, function: usize, header: H) {
        #[repr(C)]
        struct Leading<'a, H>(Location<'a>, usize, usize, H);
        let omp = libomp();
        if let Some(threads) = threads {
            (omp.push_num_threads)(self.location, (omp.global_thread_num)(self.location), threads.cast_signed());
        }
        let leading = Leading(self.location, words_in::<H>() + self.captures.len(), function, header);
        // SAFETY: these are the arguments of a fork, and a header is whole words without padding.
        unsafe {
            let leading = slice::from_raw_parts((&raw const leading).cast(), words_in::<Leading<H>>());
            call::with_joined_words(omp.fork_call, leading, self.captures);
        }
    }

    /// Runs the body on a new team, each thread under a frame at `place`.
    pub fn fork_at(&self, place: Place, threads: Option<u32>) {
        if place.confined && threads != Some(1) {
            return self.fork_from_spare_thread(place, threads);
        }
        // By value, because libomp rewrites only the arguments that differ from the last region's.
        // A pointer to our stack would cost every thread a cache miss or two.
        let header = Header { place, function: self.function, captures: self.captures.len() };
        self.fork(threads, (member as *const ()).expose_provenance(), header);
    }

    /// In libomp only a thread from outside is free of the host's thread limit, teams and places.
    #[cold]
    fn fork_from_spare_thread(&self, mut place: Place, threads: Option<u32>) {
        let omp = libomp();
        place.confined = false;
        let mut moved = place;
        moved.base_level -= (omp.level)() as i16;
        moved.base_active_level -= (omp.active_level)() as i16;
        let mut controls = Controls::of_this_thread();
        controls.max_active_levels = (controls.max_active_levels - (omp.active_level)()).max(0);
        let moved = &moved;
        let fork = || {
            controls.give_to_this_thread();
            self.fork_at(*moved, threads);
        };
        if !threads::run_on_spare_thread(&fork) {
            self.fork_at(place, threads);
        }
    }

    /// Runs the body as a `parallel` construct. `asked` is its `num_threads`, or 0.
    pub fn run_in_parallel(&self, asked: u32) {
        let Some(frame) = ready_frame() else { return self.fork((asked > 0).then_some(asked), self.function, ()) };
        frame.demand.set(league::demand_after_region(frame.demand.get(), asked));
        let mut place = frame.place.get();
        let by_default = (libomp().max_threads)().cast_unsigned();
        let threads = if asked == 0 { by_default } else { asked }.min(place.thread_room);
        place.thread_room /= threads;
        place.reduces_across_teams &= matches!(frame.role, Role::Team { reduces_in_region: true, .. });
        self.fork_at(place, (threads != by_default || place.confined).then_some(threads));
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    place: Place,
    function: usize,
    captures: usize,
}

const fn words_in<T>() -> usize {
    size_of::<T>() / size_of::<u64>()
}

variadic_function! {
    /// What libomp calls on each thread of a region.
    member => run_member
}

/// # Safety
/// `arguments` are pointers to the thread's two numbers, a [`Header`] and the captures.
unsafe extern "C" fn run_member(arguments: *const u64) {
    // SAFETY: the caller's contract.
    let (numbers, header, captures, gtid) = unsafe {
        let header = &*arguments.add(2).cast::<Header>();
        let captures = slice::from_raw_parts(arguments.add(2 + words_in::<Header>()), header.captures);
        (slice::from_raw_parts(arguments, 2), header, captures, **arguments.cast::<*const Gtid>())
    };
    let frame = Frame::new(header.place, Setup::Ready, Role::Member);
    frame.cover(|| {
        // SAFETY: these are the arguments that the compiler's fork named.
        unsafe { call::with_joined_words(header.function, numbers, captures) };
        if frame.program().needs.tasks {
            (libomp().barrier)(&NOWHERE, gtid);
        }
    });
}

variadic_function! {
    /// `__kmpc_fork_call`.
    pub fork_call => run_fork_call
}

/// # Safety
/// As for [`Region::from_fork`].
unsafe extern "C" fn run_fork_call(arguments: *const u64) {
    let asked = Frame::current().map_or(0, |frame| frame.asked_threads.take());
    // SAFETY: the caller's contract.
    unsafe { Region::from_fork(arguments) }.run_in_parallel(asked);
}

/// `__kmpc_push_num_threads`.
pub extern "C" fn push_num_threads(location: Location, gtid: Gtid, threads: i32) {
    match Frame::current() {
        Some(frame) => frame.asked_threads.set(threads.try_into().unwrap_or(0)),
        None => (libomp().push_num_threads)(location, gtid, threads),
    }
}

/// `__kmpc_push_num_threads_strict`, for `num_threads(strict: n)`.
///
/// # Safety
/// `message` is null or ends with a zero.
pub unsafe extern "C" fn push_num_threads_strict(
    location: Location,
    gtid: Gtid,
    threads: i32,
    severity: i32,
    message: *const c_char,
) {
    const WARNING: i32 = 1;
    if let Some(room) = ready_frame().map(|frame| frame.place.get().thread_room)
        && threads > room.cast_signed()
    {
        // SAFETY: the caller's contract.
        let own_words = (!message.is_null()).then(|| unsafe { CStr::from_ptr(message) }.to_string_lossy());
        let advice = own_words.unwrap_or("raise thread_limit or ask for fewer".into());
        let text = format!("a parallel region in a kernel insists on {threads} threads, and can have {room}: {advice}");
        say(if severity == WARNING { "warning" } else { "error" }, text);
        if severity != WARNING {
            std::process::abort();
        }
    }
    push_num_threads(location, gtid, threads);
}

/// `__kmpc_serialized_parallel`: a region whose `if` clause is false still uses up its `num_threads`.
pub extern "C" fn serialized_parallel(location: Location, gtid: Gtid) {
    Frame::current().inspect(|frame| frame.asked_threads.set(0));
    (libomp().serialized_parallel)(location, gtid);
}
