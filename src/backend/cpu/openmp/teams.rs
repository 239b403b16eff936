//! The `teams` construct. A single team runs in place; several take turns on the threads of one
//! libomp region, each as an initial thread.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::controls::Controls;
use super::initial_thread::{ready_frame, run_as_initial_thread};
use super::league::{League, MAX_LEAGUE_THREADS, Request};
use super::libomp::{CriticalName, Gtid, Location, NOWHERE, libomp};
use super::parallel::Region;
use crate::backend::cpu::call::{self, variadic_function};
use crate::backend::cpu::frame::{Frame, KernelRole, MAX_TEAM_THREADS, Place, Role, Setup};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Each team is one parallel region, as in `teams distribute parallel do`.
    OneRegion,
    General,
}

pub struct Construct<'a> {
    /// The clauses. 0: not given.
    pub teams: u32,
    pub thread_limit: u32,
    /// The demand to expect of a team when the kernel has not run before.
    pub first_demand: u32,
    /// What flang says of the kernel. clang says nothing.
    pub mode: Option<Mode>,
    pub body: &'a (dyn Fn() + Sync),
}

/// A construct under way.
struct Teams<'a> {
    construct: &'a Construct<'a>,
    league: League,
    place: Place,
    last_demand: &'a AtomicU32,
    /// Teams taken beyond each thread's first.
    taken: AtomicU64,
}

pub fn kernel_frame<'a>() -> (&'a Frame, &'a KernelRole) {
    match Frame::current() {
        Some(frame @ Frame { role: Role::Kernel(kernel), .. }) => (frame, kernel),
        _ => panic!("a teams construct on a device must be the whole of its target region"),
    }
}

impl Construct<'_> {
    pub fn run(&self) {
        let (frame, kernel) = kernel_frame();
        let defaults = &frame.program().teams_defaults;
        let or_default = |clause, default: &AtomicU32| if clause == 0 { default.load(Relaxed) } else { clause };
        let mut place = frame.place.get();
        if let limit @ 1.. = or_default(self.thread_limit, &defaults.thread_limit) {
            place.limit_threads(limit);
        }
        // SAFETY: a kernel outlives its launches.
        let last_demand = unsafe { &*kernel.last_demand };
        let learnt = Some(last_demand.load(Relaxed)).filter(|&demand| demand > 0);
        let request = Request {
            teams: or_default(self.teams, &defaults.teams),
            thread_limit: place.thread_limit,
            demand: learnt.unwrap_or(self.first_demand),
            demand_is_guess: learnt.is_none() && self.mode.is_none(),
            trip_count: kernel.trip_count,
        };
        let initial = Controls::initial();
        let league = request.fit(initial.threads.min(initial.thread_limit).cast_unsigned());
        place.teams = league.teams;
        place.limit_threads((MAX_LEAGUE_THREADS / league.at_once).max(1));
        place.reduces_across_teams = league.at_once > 1;
        Teams { construct: self, league, place, last_demand, taken: AtomicU64::new(0) }.run();
    }
}

impl Teams<'_> {
    fn run(&self) {
        extern "C" fn take_turns(_gtid: &Gtid, &thread: &i32, teams: &Teams) {
            let threads = (libomp().num_threads)() as u64;
            let mut team = thread as u64;
            while team < teams.league.teams.into() {
                teams.run_team(team as u32);
                team = threads + teams.taken.fetch_add(1, Relaxed);
            }
        }
        if self.league.at_once == 1 {
            return (0..self.league.teams).for_each(|team| self.run_team(team));
        }
        let function = (take_turns as *const ()).expose_provenance();
        let launcher = ready_frame().map_or(self.place, |frame| frame.place.get());
        Region { location: &NOWHERE, function, captures: &[call::word(self)] }
            .fork_at(launcher, Some(self.league.at_once));
    }

    fn run_team(&self, team: u32) {
        let mut place = self.place;
        place.team = team;
        let role = Role::Team {
            threads: self.league.threads,
            reduces_in_region: self.construct.mode == Some(Mode::OneRegion),
        };
        let frame = Frame::new(place, Setup::Pending, role);
        run_as_initial_thread(&frame, self.construct.body);
        let demand = frame.demand.get().max(1);
        if team == 0 && self.last_demand.load(Relaxed) != demand {
            self.last_demand.store(demand, Relaxed);
        }
    }
}

/// `__kmpc_push_num_teams`.
pub extern "C" fn push_num_teams(_: Location, _: Gtid, teams: i32, thread_limit: i32) {
    kernel_frame().1.clauses.set((teams.try_into().unwrap_or(0), thread_limit.try_into().unwrap_or(0)));
}

/// `__kmpc_push_num_teams_51`, for `num_teams(least: most)`.
pub extern "C" fn push_num_teams_range(location: Location, gtid: Gtid, least: i32, most: i32, thread_limit: i32) {
    push_num_teams(location, gtid, most.max(least), thread_limit);
}

variadic_function! {
    /// `__kmpc_fork_teams`.
    pub fork_teams => run_fork_teams
}

/// # Safety
/// As for [`Region::from_fork`].
unsafe extern "C" fn run_fork_teams(arguments: *const u64) {
    // SAFETY: the caller's contract.
    let region = unsafe { Region::from_fork(arguments) };
    let (frame, kernel) = kernel_frame();
    let (teams, thread_limit) = kernel.clauses.get();
    // The launch's bound is the lesser of `thread_limit` and `num_threads`.
    let bound = frame.place.get().thread_limit;
    let first_demand = if bound == thread_limit || bound == MAX_TEAM_THREADS { 1 } else { bound };
    let body = || {
        ready_frame();
        region.run();
    };
    Construct { teams, thread_limit, first_demand, mode: None, body: &body }.run();
}

fn reduces_across_teams() -> bool {
    Frame::current().is_some_and(|frame| frame.place.get().reduces_across_teams)
}

/// `__kmpc_reduce` if `WAIT`, else `__kmpc_reduce_nowait`. libomp does not know that other teams
/// are at work, so here each thread combines its own result, under the construct's lock.
///
/// # Safety
/// The arguments are the compiler's.
pub unsafe extern "C" fn reduce<const WAIT: bool>(
    location: Location,
    gtid: Gtid,
    variables: i32,
    size: usize,
    data: *mut c_void,
    combiner: usize,
    lock: CriticalName,
) -> i32 {
    const COMBINE_YOURSELF: i32 = 1;
    let omp = libomp();
    // SAFETY: the caller's contract.
    unsafe {
        if reduces_across_teams() {
            (omp.critical)(location, gtid, lock);
            return COMBINE_YOURSELF;
        }
        (if WAIT { omp.reduce } else { omp.reduce_nowait })(location, gtid, variables, size, data, combiner, lock)
    }
}

/// `__kmpc_end_reduce` if `WAIT`, else `__kmpc_end_reduce_nowait`. Compilers add a barrier of their own.
///
/// # Safety
/// The arguments are the compiler's.
pub unsafe extern "C" fn end_reduce<const WAIT: bool>(location: Location, gtid: Gtid, lock: CriticalName) {
    let omp = libomp();
    let end = match (reduces_across_teams(), WAIT) {
        (true, _) => omp.end_critical,
        (false, true) => omp.end_reduce,
        (false, false) => omp.end_reduce_nowait,
    };
    // SAFETY: the caller's contract.
    unsafe { end(location, gtid, lock) };
}
