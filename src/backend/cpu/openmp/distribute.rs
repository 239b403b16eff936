//! The `distribute` construct: sharing a loop's iterations among our teams.

use std::ops::Range;

use super::libomp::{Gtid, Libomp, Location, StaticInit, libomp};
use crate::backend::cpu::frame::Frame;

/// libomp's numbers for `dist_schedule(static, chunk)` and `dist_schedule(static)`.
const CHUNKED: i32 = 91;
const IN_BLOCKS: i32 = 92;
/// Marks the location of a `distribute` loop.
const DISTRIBUTE_FLAG: i32 = 0x800;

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

    /// Its part of `iterations` when each takes one block, as even as can be.
    pub fn block(self, iterations: Range<u64>) -> Range<u64> {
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

/// The type of a loop's counter.
pub trait Counter: Copy + Into<i128> {
    type Step: Copy + Into<i128>;
    fn wrap(value: i128) -> Self;
    fn wrap_step(value: i128) -> Self::Step;
    fn static_init(omp: &Libomp) -> StaticInit<Self, Self::Step>;
}

macro_rules! counters {
    ($($counter:ty, $step:ty, $routine:ident;)*) => {$(
        impl Counter for $counter {
            type Step = $step;
            fn wrap(value: i128) -> Self {
                value as Self
            }
            fn wrap_step(value: i128) -> $step {
                value as $step
            }
            fn static_init(omp: &Libomp) -> StaticInit<Self, $step> {
                omp.$routine
            }
        }
    )*};
}

counters! {
    i32, i32, static_init_i32;
    u32, i32, static_init_u32;
    i64, i64, static_init_i64;
    u64, i64, static_init_u64;
}

/// A team's first chunk, the distance to its next, and whether the loop's last iteration is its own.
fn deal(team: Share, trips: u64, chunk: Option<u64>) -> (Range<u64>, u64, bool) {
    let Some(chunk) = chunk else {
        let block = team.block(0..trips);
        return (block.clone(), block.end - block.start, !block.is_empty() && block.end == trips);
    };
    let chunk = chunk.clamp(1, trips.max(1));
    let chunks = trips.div_ceil(chunk);
    let first = team.chunks(0..trips, chunk).next().unwrap_or(trips..trips);
    (first, chunk * team.of.min(chunks), chunks > 0 && (chunks - 1) % team.of == team.index)
}

/// `__kmpc_for_static_init_*`, which starts both `distribute` and worksharing loops. Bounds are inclusive.
///
/// # Safety
/// The arguments are the compiler's.
pub unsafe extern "C" fn static_init<T: Counter>(
    location: Location,
    gtid: Gtid,
    schedule: i32,
    is_last: &mut i32,
    lower: &mut T,
    upper: &mut T,
    stride: &mut T::Step,
    step: T::Step,
    chunk: T::Step,
) {
    if !matches!(schedule, CHUNKED | IN_BLOCKS) {
        // SAFETY: the caller's contract.
        return unsafe {
            T::static_init(libomp())(location, gtid, schedule, is_last, lower, upper, stride, step, chunk)
        };
    }
    let (start, step): (i128, i128) = ((*lower).into(), step.into());
    let distance = u64::try_from(((*upper).into() - start) * step.signum());
    let trips = distance.map_or(0, |distance| distance / step.unsigned_abs().max(1) as u64 + 1);
    let chunk = (schedule == CHUNKED).then(|| chunk.into().try_into().unwrap_or(1));
    let (first, distance_to_next, has_last) = deal(Share::of_this_team(), trips, chunk);
    *lower = T::wrap(start + i128::from(first.start) * step);
    *upper = T::wrap(start + (i128::from(first.end) - 1) * step);
    *stride = T::wrap_step(i128::from(distance_to_next.max(1)) * step);
    *is_last = has_last.into();
}

/// `__kmpc_for_static_fini`. libomp must not hear of the end of a loop that it never saw begin.
pub extern "C" fn static_fini(location: Location, gtid: Gtid) {
    if location.flags & DISTRIBUTE_FLAG == 0 {
        (libomp().static_fini)(location, gtid);
    }
}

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
