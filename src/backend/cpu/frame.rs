//! Where the calling thread is: on which device, in which team, inside which other kernels.
//!
//! A kernel, each of its teams and each thread of a parallel region in it runs under a frame on its
//! own stack. A frame outlives all the code that runs under it, on any thread.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::{iter, ptr};

use super::program::Program;
use crate::address::DeviceNumber;
use crate::backend::Result;
use crate::error::DeviceError;

/// How many kernels may enclose one another.
const MAX_DEPTH: u16 = 16;
/// The most threads that one team can have.
pub const MAX_TEAM_THREADS: u32 = 1024;

/// What the threads of a parallel region inherit. It travels to them as plain words.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place {
    program: *const Program,
    /// The frame from which this kernel was launched, if that was on a device too.
    outer: *const Frame,
    pub team: u32,
    pub teams: u32,
    pub thread_limit: u32,
    /// This thread's share of the limit, for the regions that it starts.
    pub thread_room: u32,
    /// What libomp calls the level and the active level where the device's are 0.
    pub base_level: i16,
    pub base_active_level: i16,
    depth: u16,
    /// libomp cannot give this thread the team that a device's would get.
    pub confined: bool,
    /// A reduction here may write to a variable that another team is writing to.
    pub reduces_across_teams: bool,
}

// SAFETY: the pointers are followed only to read fields that do not change while the kernel runs.
unsafe impl Sync for Place {}

/// How far the thread has been made to look like a device's to libomp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    /// There has been no OpenMP call yet.
    Pending,
    /// libomp's state is right as it is.
    Ready,
    /// We opened a team of one for this libomp thread, and must close it.
    OwnTeam(i32),
}

pub struct Frame {
    pub place: Cell<Place>,
    pub setup: Cell<Setup>,
    /// A `num_threads` clause that waits for its region. 0: none.
    pub asked_threads: Cell<u32>,
    /// The threads that this frame's regions have called for, as `openmp::league` counts them.
    pub demand: Cell<u32>,
    pub role: Role,
}

pub enum Role {
    Kernel(KernelRole),
    /// The first thread of a team.
    Team {
        /// What its regions get unless they say otherwise.
        threads: u32,
        /// The reduction over teams is written inside the team's parallel region.
        reduces_in_region: bool,
    },
    Member,
}

/// What a kernel's `teams` construct will need to know.
pub struct KernelRole {
    /// The demand of a team in the last launch. 0: none yet.
    pub last_demand: *const AtomicU32,
    pub trip_count: u64,
    /// The `num_teams` and `thread_limit` clauses. 0: not given.
    pub clauses: Cell<(u32, u32)>,
}

thread_local! {
    static CURRENT: Cell<*const Frame> = const { Cell::new(ptr::null()) };
}

impl Place {
    /// The start of a kernel launched by the calling thread. A `thread_limit` of 0 is none.
    #[inline]
    pub fn of_kernel(program: &Program, thread_limit: u32) -> Result<Self> {
        let outer = Frame::current();
        let depth = outer.map_or(1, |outer| outer.place.get().depth + 1);
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let thread_limit = if thread_limit == 0 { MAX_TEAM_THREADS } else { thread_limit.min(MAX_TEAM_THREADS) };
        Ok(Self {
            program,
            outer: outer.map_or(ptr::null(), ptr::from_ref),
            team: 0,
            teams: 1,
            thread_limit,
            thread_room: thread_limit,
            base_level: 0,
            base_active_level: 0,
            depth,
            confined: false,
            reduces_across_teams: false,
        })
    }

    pub fn limit_threads(&mut self, limit: u32) {
        self.thread_limit = self.thread_limit.min(limit);
        self.thread_room = self.thread_room.min(limit);
    }
}

#[cold]
fn too_deep() -> DeviceError {
    DeviceError::failed(format!(
        "target regions are nested more than {MAX_DEPTH} deep on CPU devices; \
         look for a kernel that calls back into the routine that launched it"
    ))
}

impl Frame {
    #[inline]
    pub fn new(place: Place, setup: Setup, role: Role) -> Self {
        Self { place: place.into(), setup: setup.into(), asked_threads: 0.into(), demand: 0.into(), role }
    }

    /// The caller must not keep the frame beyond its own return.
    #[inline]
    pub fn current<'a>() -> Option<&'a Self> {
        // SAFETY: a frame outlives the code that runs under it.
        unsafe { CURRENT.get().as_ref() }
    }

    /// Runs `code` under this frame.
    #[inline]
    pub fn cover(&self, code: impl FnOnce()) {
        CURRENT.with(|current| {
            let before = current.replace(self);
            code();
            current.set(before);
        });
    }

    pub fn program(&self) -> &Program {
        // SAFETY: a module stays loaded while its code runs.
        unsafe { &*self.place.get().program }
    }

    pub fn update_place(&self, change: impl FnOnce(&mut Place)) {
        let mut place = self.place.get();
        change(&mut place);
        self.place.set(place);
    }
}

/// The devices whose kernels enclose the calling code, outermost first. Empty on the host.
pub fn enclosing_devices() -> Vec<DeviceNumber> {
    // SAFETY: an outer frame's thread is waiting for the kernel that it launched, so the frame lives unchanged.
    let frames = iter::successors(Frame::current(), |frame| unsafe { frame.place.get().outer.as_ref() });
    let mut devices: Vec<_> = frames.map(|frame| frame.program().device).collect();
    devices.reverse();
    devices
}

/// The innermost of [`enclosing_devices`].
#[inline]
pub fn current_device() -> Option<DeviceNumber> {
    Frame::current().map(|frame| frame.program().device)
}
