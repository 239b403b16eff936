//! Plans how a set of copies in one direction travels as few driver calls. It touches no memory.
//!
//! Pieces that lie close together on the device form a run, which is one copy to or from staging.
//! A batch is bounded in bytes and in pieces, so any number of copies costs n log n time and a fixed
//! amount of staging.

use std::ops::Range;

use super::staging::{LARGE_SEGMENT, SEGMENT};
use crate::backend::Transfer;

/// Bridging a gap of this size costs less than the few microseconds of another call.
const MAX_GAP: usize = 4 << 10;
/// One run is on the link while the next is being staged, so runs are kept below a segment.
const MAX_RUN: usize = SEGMENT / 2;
/// From this size the host's side of a copy is shared among cores, which needs large pieces.
const SHARED_COPY: usize = 8 << 20;
const MAX_PIECES: usize = 32 << 10;
/// Each run starts on a cache line of its own.
pub const RUN_ALIGNMENT: usize = 64;

/// Cuts a transfer into pieces that each fit a staging segment.
pub fn cut(mut rest: Transfer) -> impl Iterator<Item = Transfer> {
    std::iter::from_fn(move || {
        let len = rest.len.min(if rest.len >= SHARED_COPY { LARGE_SEGMENT } else { MAX_RUN });
        let piece = Transfer { len, ..rest };
        rest = Transfer { host: rest.host + len, device: rest.device + len, len: rest.len - len };
        (len > 0).then_some(piece)
    })
}

#[derive(Clone, Copy)]
pub struct Piece {
    pub transfer: Transfer,
    /// Its offset in staging, once laid out.
    pub staged: usize,
}

pub struct Run {
    pub device: Range<usize>,
    pub staged: usize,
    members: Range<usize>,
}

#[derive(Default)]
pub struct Batch {
    /// In the order given.
    pieces: Vec<Piece>,
    /// Indices of pieces, grouped by run.
    order: Vec<u32>,
    runs: Vec<Run>,
    /// The most staging that the pieces can need with no gap bridged.
    bytes: usize,
    /// Staging set aside for gaps.
    slack: usize,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn clear(&mut self) {
        self.pieces.clear();
        self.order.clear();
        self.runs.clear();
        (self.bytes, self.slack) = (0, 0);
    }

    /// Adds a piece from [`cut`], unless the batch is full. An empty batch takes any.
    pub fn try_push(&mut self, transfer: Transfer) -> bool {
        let (bytes, slack) = (transfer.len.next_multiple_of(RUN_ALIGNMENT), transfer.len.min(MAX_GAP));
        let fits = self.bytes + bytes + self.slack + slack <= SEGMENT && self.pieces.len() < MAX_PIECES;
        if !fits && !self.is_empty() {
            return false;
        }
        self.pieces.push(Piece { transfer, staged: 0 });
        (self.bytes, self.slack) = (self.bytes + bytes, self.slack + slack);
        true
    }

    /// Forms the runs and returns the staging they need. `allocation_end` gives the end of the driver
    /// allocation around an address, if known; `may_cross` says whether a copy may cover a gap.
    pub fn lay_out(
        &mut self,
        allocation_end: impl Fn(usize) -> Option<usize>,
        may_cross: impl Fn(Range<usize>) -> bool,
    ) -> usize {
        let Self { pieces, order, runs, .. } = self;
        order.extend(0..pieces.len() as u32);
        order.sort_unstable_by_key(|&index| pieces[index as usize].transfer.device);
        let mut spare = SEGMENT.saturating_sub(self.bytes);
        // Addresses only rise, so one answer serves until a run starts beyond it.
        let mut limit = 0;
        for (position, &index) in order.iter().enumerate() {
            let piece = &mut pieces[index as usize];
            let (start, end) = (piece.transfer.device.0, piece.transfer.device.0 + piece.transfer.len);
            let joins = runs.last().is_some_and(|Run { device: run, .. }| {
                let Some(gap) = start.checked_sub(run.end) else { return true };
                if gap > MAX_GAP.min(spare) || end - run.start > MAX_RUN {
                    return false;
                }
                if limit <= run.start {
                    limit = allocation_end(run.start).unwrap_or(0);
                }
                let joins = end <= limit && (gap == 0 || may_cross(run.end..start));
                spare -= if joins { gap } else { 0 };
                joins
            });
            if !joins {
                runs.push(Run { device: start..end, staged: staging_used(runs), members: position..position });
            }
            let run = runs.last_mut().expect("one was just joined or begun");
            (run.device.end, run.members.end) = (run.device.end.max(end), position + 1);
            piece.staged = run.staged + (start - run.device.start);
        }
        // Where pieces overlap the later one must win.
        runs.iter().for_each(|run| order[run.members.clone()].sort_unstable());
        staging_used(runs)
    }

    pub fn staging_bytes(&self) -> usize {
        staging_used(&self.runs)
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// In the order given.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// In the order given.
    pub fn pieces_of(&self, run: &Run) -> impl Iterator<Item = &Piece> {
        self.order[run.members.clone()].iter().map(|&index| &self.pieces[index as usize])
    }
}

fn staging_used(runs: &[Run]) -> usize {
    runs.last().map_or(0, |run| (run.staged + run.device.len()).next_multiple_of(RUN_ALIGNMENT))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::address::{DeviceAddr, HostAddr};

    const ALLOCATION: usize = 512;

    fn piece(device: usize, len: usize) -> Transfer {
        Transfer { host: HostAddr(0), device: DeviceAddr(device), len }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn runs_have_the_effect_of_the_pieces_in_order(
            places in prop::collection::vec((0..4 * ALLOCATION, 1..48usize), 1..60),
            fresh in 0..4 * ALLOCATION,
        ) {
            let (mut batch, mut expected) = (Batch::default(), vec![None; 4 * ALLOCATION]);
            for (number, (start, len)) in places.into_iter().enumerate() {
                let len = len.min(ALLOCATION - start % ALLOCATION);
                let numbered = Transfer { host: HostAddr(number), ..piece(start, len) };
                prop_assert!(batch.try_push(numbered));
                expected[start..start + len].fill(Some(number));
            }
            let end_of = |address: usize| (address + 1).next_multiple_of(ALLOCATION);
            let mut staging = vec![None; batch.lay_out(|address| Some(end_of(address)), |gap| gap.end <= fresh)];
            let mut device = vec![None; expected.len()];
            for run in batch.runs() {
                prop_assert!(run.device.end <= end_of(run.device.start));
                prop_assert!(run.device.clone().all(|at| expected[at].is_some() || at < fresh));
                for Piece { transfer, staged } in batch.pieces_of(run) {
                    staging[*staged..][..transfer.len].fill(Some(transfer.host.0));
                }
                device[run.device.clone()].copy_from_slice(&staging[run.staged..][..run.device.len()]);
            }
            prop_assert_eq!(device, expected);
        }
    }

    #[test]
    fn neighbours_in_memory_of_unknown_bounds_stay_apart() {
        let mut batch = Batch::default();
        assert!([piece(0, 8), piece(8, 8), piece(12, 8)].into_iter().all(|piece| batch.try_push(piece)));
        batch.lay_out(|_| None, |_| true);
        assert_eq!(batch.runs().iter().map(|run| run.device.clone()).collect::<Vec<_>>(), [0..8, 8..20]);
    }

    #[test]
    fn a_full_batch_fits_a_segment_however_wide_its_gaps() {
        let mut batch = Batch::default();
        let count = (0..).take_while(|index| batch.try_push(piece(index * MAX_GAP, 8))).count();
        assert_eq!(count, MAX_PIECES);
        assert!(batch.lay_out(|_| Some(usize::MAX), |_| true) <= SEGMENT);
    }

    #[test]
    fn cutting_covers_a_transfer_exactly() {
        let lens: Vec<_> =
            cut(piece(0, LARGE_SEGMENT + MAX_RUN + 1)).map(|piece| (piece.device.0, piece.len)).collect();
        assert_eq!(lens, [(0, LARGE_SEGMENT), (LARGE_SEGMENT, MAX_RUN), (LARGE_SEGMENT + MAX_RUN, 1)]);
    }
}
