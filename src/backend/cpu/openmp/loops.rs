//! Loops with a static schedule: `distribute` among our teams, and worksharing among threads.
//!
//! libomp could do the second, but the arithmetic is the same, and its version takes a third of a
//! short region's time where it was built with assertions, as on Debian.

use std::ops::Range;

use super::initial_thread::ready_frame;
use super::libomp::{Gtid, Location, libomp};
use crate::backend::cpu::frame::Frame;

// The compiler's numbers for the schedules.
const THREADS_CHUNKED: i32 = 33;
const THREADS_SIMD_CHUNKED: i32 = 45;
const TEAMS_CHUNKED: i32 = 91;
const TEAMS_IN_BLOCKS: i32 = 92;
/// `monotonic` and `nonmonotonic`, which change nothing here.
const MODIFIERS: i32 = 3 << 29;

/// One of several teams, or of several threads.
#[derive(Clone, Copy)]
pub struct Share {
    pub index: u64,
    pub of: u64,
}

impl Share {
    pub fn of_this_team() -> Self {
        let (team, teams) = Frame::current().map_or((0, 1), |frame| (frame.place.get().team, frame.place.get().teams));
        Self { index: team.into(), of: teams.into() }
    }

    pub fn of_this_thread() -> Self {
        ready_frame();
        Self { index: (libomp().thread_num)() as u64, of: (libomp().num_threads)() as u64 }
    }

    /// Its part of `iterations` when each takes one block, as even as can be.
    pub fn block(self, iterations: Range<u64>) -> Range<u64> {
        if self.of == 1 {
            return iterations;
        }
        let count = iterations.end - iterations.start;
        let (each, left_over) = (count / self.of, count % self.of);
        let start = |index: u64| iterations.start + index * each + index.min(left_over);
        start(self.index)..start(self.index + 1)
    }

    /// Its parts when they are dealt out `chunk` at a time, or its one block if `chunk` is 0.
    pub fn chunks(self, iterations: Range<u64>, chunk: u64) -> impl Iterator<Item = Range<u64>> {
        let (first, len, stride) = if chunk == 0 {
            let block = self.block(iterations.clone());
            (block.start, block.end - block.start, u64::MAX)
        } else {
            (iterations.start.saturating_add(self.index.saturating_mul(chunk)), chunk, self.of.saturating_mul(chunk))
        };
        (first..iterations.end)
            .step_by(stride as usize)
            .map(move |start| start..start.saturating_add(len).min(iterations.end))
    }
}

/// The type of a loop's counter or step.
pub trait Integer: Copy + Into<i128> {
    fn wrap(value: i128) -> Self;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Integer for $integer {
            fn wrap(value: i128) -> Self {
                value as Self
            }
        }
    )*};
}

integers!(i32, u32, i64, u64);

/// A share's first chunk, the distance to its next, and whether the loop's last iteration is its own.
#[inline]
fn deal(share: Share, trips: u64, chunk: Option<u64>) -> (Range<u64>, u64, bool) {
    let Some(chunk) = chunk else {
        let block = share.block(0..trips);
        return (block.clone(), block.end - block.start, !block.is_empty() && block.end == trips);
    };
    let chunk = chunk.clamp(1, trips.max(1));
    let chunks = trips.div_ceil(chunk);
    let first = share.chunks(0..trips, chunk).next().unwrap_or(trips..trips);
    (first, chunk * share.of.min(chunks), chunks > 0 && (chunks - 1) % share.of == share.index)
}

/// `__kmpc_for_static_init_*`. Bounds are inclusive.
pub extern "C" fn static_init<Counter: Integer, Step: Integer>(
    _: Location,
    _: Gtid,
    schedule: i32,
    is_last: &mut i32,
    lower: &mut Counter,
    upper: &mut Counter,
    stride: &mut Step,
    step: Step,
    chunk: Step,
) {
    let (start, step): (i128, i128) = ((*lower).into(), step.into());
    let distance = u64::try_from(((*upper).into() - start) * step.signum());
    let trips = distance.map_or(0, |distance| distance / step.unsigned_abs().max(1) as u64 + 1);
    let chunk = u64::try_from(chunk.into()).unwrap_or(0).max(1);
    let (share, chunk) = match schedule & !MODIFIERS {
        TEAMS_IN_BLOCKS => (Share::of_this_team(), None),
        TEAMS_CHUNKED => (Share::of_this_team(), Some(chunk)),
        THREADS_CHUNKED => (Share::of_this_thread(), Some(chunk)),
        THREADS_SIMD_CHUNKED => {
            let thread = Share::of_this_thread();
            (thread, Some(trips.div_ceil(thread.of).next_multiple_of(chunk)))
        }
        _ => (Share::of_this_thread(), None),
    };
    let (first, distance_to_next, has_last) = deal(share, trips, chunk);
    *lower = Counter::wrap(start + i128::from(first.start) * step);
    *upper = Counter::wrap(start + (i128::from(first.end) - 1) * step);
    *stride = Step::wrap(i128::from(distance_to_next.max(1)) * step);
    *is_last = has_last.into();
}

/// `__kmpc_for_static_fini`. libomp must not hear of the end of a loop that it never saw begin.
pub extern "C" fn static_fini(_: Location, _: Gtid) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_iteration_goes_to_one_team_and_the_last_is_marked() {
        for (trips, teams, chunk) in (0..20).flat_map(|t| (1..7).flat_map(move |n| (0..24).map(move |c| (t, n, c)))) {
            let mut owners = vec![None; trips as usize];
            for index in 0..teams {
                let team = Share { index, of: teams };
                let (first, stride, has_last) = deal(team, trips, (chunk > 0).then_some(chunk));
                let own: Vec<_> = team.chunks(0..trips, chunk).flatten().collect();
                own.iter().for_each(|&iteration| assert_eq!(owners[iteration as usize].replace(index), None));
                assert_eq!(has_last, own.last().is_some_and(|last| last + 1 == trips));
                // What compiled code does with the answer.
                let rounds = if chunk > 0 { trips } else { 1 };
                let walked = (0..rounds).flat_map(|round| first.clone().map(move |start| start + round * stride));
                assert_eq!(walked.filter(|&iteration| iteration < trips).collect::<Vec<_>>(), own);
            }
            assert!(owners.iter().all(Option::is_some));
        }
    }
}
