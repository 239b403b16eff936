//! The `omp_*` routines, as a device answers them.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::initial_thread::ready_frame;
use super::libomp::libomp;
use crate::backend::cpu::frame::{Frame, Place};
use crate::backend::cpu::program::TeamsDefaults;
use crate::sys::LibompSymbol;

/// None of these routines has more than two arguments, or other than integer ones.
type Original = LibompSymbol<extern "C" fn(usize, usize) -> c_int>;

/// libomp's own routine `name`.
macro_rules! original {
    ($name:expr) => {
        match CStr::from_bytes_with_nul(concat!($name, "\0").as_bytes()) {
            // SAFETY: a callee ignores the registers that it has no parameter for.
            Ok(name) => unsafe { Original::new(name) },
            Err(_) => unreachable!(),
        }
    };
}

fn call(routine: &Original, first: usize, second: usize) -> c_int {
    routine.get().expect("the image was linked to a libomp with this routine")(first, second)
}

/// A routine that is libomp's, once the thread is a device's.
macro_rules! forwarded {
    ($name:expr) => {{
        static ORIGINAL: Original = original!($name);
        extern "C" fn routine(first: usize, second: usize) -> c_int {
            ready_frame();
            call(&ORIGINAL, first, second)
        }
        // Looked up now, since a team's thread may not be able to: see `libomp`.
        ORIGINAL.get();
        routine as *const ()
    }};
}

/// Matches `$wanted` against the routines, in C's spelling and in Fortran's, which ends with `_` and
/// passes by reference. An answered routine has at most one argument and is libomp's under no frame.
macro_rules! choose {
    ($wanted:ident,
     forwarded: [$($plain:literal),* $(,)?],
     answered: [$($name:literal => $frame:ident: $answer:expr),* $(,)?],
     answered_with_argument: [$($with:literal => $reply:expr),* $(,)?] $(,)?
    ) => {
        match $wanted {
            $($plain => forwarded!($plain), concat!($plain, "_") => forwarded!(concat!($plain, "_")),)*
            $($name | concat!($name, "_") => {
                extern "C" fn routine() -> c_int {
                    static ORIGINAL: Original = original!($name);
                    $frame().map_or_else(|| call(&ORIGINAL, 0, 0), $answer)
                }
                routine as *const ()
            })*
            $($with | concat!($with, "_") => {
                extern "C" fn by_value(argument: c_int) -> c_int {
                    static ORIGINAL: Original = original!($with);
                    let reply: fn(&Frame, c_int) -> c_int = $reply;
                    ready_frame().map_or_else(|| call(&ORIGINAL, argument as usize, 0), |frame| reply(frame, argument))
                }
                extern "C" fn by_reference(&argument: &c_int) -> c_int {
                    by_value(argument)
                }
                if $wanted == $with { by_value as *const () } else { by_reference as *const () }
            })*
            _ => return None,
        }
    };
}

pub fn replacement(name: &str) -> Option<*const ()> {
    Some(choose! { name,
        forwarded: [
            "omp_set_num_threads", "omp_get_dynamic", "omp_set_dynamic", "omp_get_schedule", "omp_set_schedule",
            "omp_set_default_device", "omp_set_default_allocator", "omp_in_final", "omp_in_explicit_task",
        ],
        answered: [
            "omp_get_device_num" => any_frame: |frame| frame.program().device.0.cast_signed(),
            "omp_is_initial_device" => any_frame: |_| 0,
            "omp_get_team_num" => any_frame: |frame| place(frame).team.cast_signed(),
            "omp_get_num_teams" => any_frame: |frame| place(frame).teams.cast_signed(),
            "omp_get_max_teams" => any_frame: |frame| defaults(frame).teams.load(Relaxed).cast_signed(),
            "omp_get_teams_thread_limit" => any_frame: |frame| defaults(frame).thread_limit.load(Relaxed).cast_signed(),
            "omp_get_thread_num" => ready_frame: |_| (libomp().thread_num)(),
            "omp_get_num_threads" => ready_frame: |_| (libomp().num_threads)(),
            "omp_get_max_threads" => ready_frame: |frame| (libomp().max_threads)().min(place(frame).thread_limit.cast_signed()),
            "omp_get_thread_limit" => ready_frame: |frame| place(frame).thread_limit.cast_signed(),
            "omp_get_level" => ready_frame: level,
            "omp_get_active_level" => ready_frame: active_level,
            "omp_in_parallel" => ready_frame: |frame| (active_level(frame) > 0).into(),
            "omp_get_max_active_levels" => ready_frame: max_active_levels,
            "omp_get_nested" => ready_frame: |frame| (max_active_levels(frame) > 1).into(),
        ],
        answered_with_argument: [
            "omp_get_ancestor_thread_num" => |frame, level| at_level(frame, level, libomp().ancestor_thread_num, 0),
            "omp_get_team_size" => |frame, level| at_level(frame, level, libomp().team_size, 1),
            "omp_set_max_active_levels" => set_max_active_levels,
            "omp_set_nested" => |frame, nested| set_max_active_levels(frame, if nested == 0 { 1 } else { c_int::MAX }),
            "omp_set_num_teams" => |frame, teams| set_if_positive(&defaults(frame).teams, teams),
            "omp_set_teams_thread_limit" => |frame, limit| set_if_positive(&defaults(frame).thread_limit, limit),
        ],
    })
}

/// For answers that need nothing of libomp.
fn any_frame<'a>() -> Option<&'a Frame> {
    Frame::current()
}

fn place(frame: &Frame) -> Place {
    frame.place.get()
}

fn defaults(frame: &Frame) -> &TeamsDefaults {
    &frame.program().teams_defaults
}

fn level(frame: &Frame) -> c_int {
    (libomp().level)() - c_int::from(place(frame).base_level)
}

fn active_level(frame: &Frame) -> c_int {
    (libomp().active_level)() - c_int::from(place(frame).base_active_level)
}

fn max_active_levels(frame: &Frame) -> c_int {
    match (libomp().max_active_levels)() {
        c_int::MAX => c_int::MAX,
        levels => levels.saturating_sub(place(frame).base_active_level.into()),
    }
}

fn set_max_active_levels(frame: &Frame, levels: c_int) -> c_int {
    if levels >= 0 {
        (libomp().set_max_active_levels)(levels.saturating_add(place(frame).base_active_level.into()).max(0));
    }
    0
}

fn set_if_positive(variable: &AtomicU32, value: c_int) -> c_int {
    if value > 0 {
        variable.store(value.cast_unsigned(), Relaxed);
    }
    0
}

/// What `query` says of the device's level `wanted`.
fn at_level(frame: &Frame, wanted: c_int, query: extern "C" fn(c_int) -> c_int, when_alone: c_int) -> c_int {
    if !(0..=level(frame)).contains(&wanted) {
        return -1;
    }
    match wanted + c_int::from(place(frame).base_level) {
        in_libomp @ 1.. if wanted > 0 => query(in_libomp),
        _ => when_alone,
    }
}
