//! Making the calling thread a device's initial thread, at its first OpenMP call.
//!
//! A host thread outside every construct, with its control variables untouched, already is one.
//! Any other opens a team of one, which gives it thread number 0, worksharing and tasks of its own,
//! and control variables that libomp restores afterwards. Levels are then counted from there.

use super::controls::{Controls, NO_LIMIT};
use super::libomp::{Gtid, Location, NOWHERE, libomp};
use crate::backend::cpu::frame::{Frame, Role, Setup};

/// Runs `code` under `frame`, and undoes whatever its OpenMP calls had to set up.
#[inline]
pub fn run_as_initial_thread(frame: &Frame, code: impl FnOnce()) {
    frame.cover(code);
    if let Setup::OwnTeam(gtid) = frame.setup.get() {
        close_team(gtid);
    }
}

#[inline(never)]
fn close_team(gtid: Gtid) {
    (libomp().end_serialized_parallel)(&NOWHERE, gtid);
}

/// The current frame, with libomp's state made to match it.
#[inline]
pub fn ready_frame<'a>() -> Option<&'a Frame> {
    Frame::current().inspect(|frame| {
        if frame.setup.get() == Setup::Pending {
            set_up(frame);
        }
    })
}

#[inline(never)]
fn set_up(frame: &Frame) {
    let (omp, initial) = (libomp(), Controls::initial());
    let mut wanted = *initial;
    if let Role::Team { threads, .. } = frame.role {
        wanted.threads = threads.cast_signed();
    }
    frame.update_place(|place| {
        place.limit_threads(initial.thread_limit.cast_unsigned());
        (place.base_level, place.base_active_level, place.confined) = (0, 0, false);
    });
    // A host `teams` region leaves the level at 0, but shows as an active root or in the thread limit.
    let found = Controls::of_this_thread();
    let root_is_active = (omp.root_is_active)(&NOWHERE) != 0;
    if (omp.level)() == 0 && !root_is_active && found == wanted && !frame.program().needs.own_team {
        return frame.setup.set(Setup::Ready);
    }

    let gtid = (omp.global_thread_num)(&NOWHERE);
    (omp.serialized_parallel)(&NOWHERE, gtid);
    frame.setup.set(Setup::OwnTeam(gtid));
    let active_level = (omp.active_level)();
    wanted.max_active_levels = wanted.max_active_levels.saturating_add(active_level);
    wanted.give_to_this_thread();
    let limit_is_the_hosts =
        found.thread_limit != initial.thread_limit || (active_level > 0 && found.thread_limit < NO_LIMIT);
    // There libomp would give a new region the very threads that it holds for the host's team.
    let in_host_teams = root_is_active && active_level == 0;
    // The helpers that run `nowait` regions have no place, and libomp cannot bind a team around one.
    let is_unplaced = (omp.proc_bind)() != 0 && is_nowait_helper();
    frame.update_place(|place| {
        (place.base_level, place.base_active_level) = ((omp.level)() as i16, active_level as i16);
        place.confined = limit_is_the_hosts || in_host_teams || is_unplaced;
    });
}

/// Whether this is one of libomp's threads for `nowait` regions. Only in their team is a thread's
/// number one less than its global one.
pub fn is_nowait_helper() -> bool {
    let omp = libomp();
    (omp.active_level)() > 0 && (omp.ancestor_thread_num)(1) + 1 == (omp.global_thread_num)(&NOWHERE)
}

/// `__kmpc_global_thread_num`. Compiled code needs its result for every construct, so it comes first.
pub extern "C" fn global_thread_num(location: Location) -> Gtid {
    ready_frame();
    (libomp().global_thread_num)(location)
}
