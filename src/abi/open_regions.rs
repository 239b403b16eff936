//! The device of each open `target data` region that has no `device` clause.
//!
//! Compilers say "the default device" at both ends of the region. If the program changes the default
//! in between, the end must still go where the start went, or the results never come back. Both ends
//! pass the same array on the stack, and that tells us which region is ending.

use std::cell::Cell;

/// Regions inside more than this many others end on whatever the default device is by then.
const MOST_OPEN: usize = 16;

struct Open {
    count: Cell<usize>,
    regions: [Cell<(usize, i32)>; MOST_OPEN],
}

thread_local! {
    static OPEN: Open = const { Open { count: Cell::new(0), regions: [const { Cell::new((0, 0)) }; MOST_OPEN] } };
}

fn place_of(open: &Open, array: usize) -> Option<usize> {
    open.regions[..open.count.get()].iter().rposition(|region| region.get().0 == array)
}

pub fn begin(array: usize, device: i32) {
    OPEN.with(|open| {
        // The same array again means that its last region was left by a jump.
        let place = place_of(open, array).unwrap_or(open.count.get());
        if let Some(region) = open.regions.get(place) {
            region.set((array, device));
            open.count.set(place + 1);
        }
    });
}

/// `None` if this is `target exit data`, or the end of a region that was not noted.
#[inline]
pub fn end(array: usize) -> Option<i32> {
    OPEN.with(|open| {
        let place = place_of(open, array)?;
        open.count.set(place);
        Some(open.regions[place].get().1)
    })
}
