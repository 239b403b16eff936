//! What one thread needs to run constructs on one device without sharing anything: a queue, a
//! cache of blocks, its kernels and scratch space.
//!
//! A lane is taken for a construct and put back after it. Unlike thread-local storage, it needs no
//! destructor, is not lost with its thread, can go to a worker, and lets a kernel offload in turn.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use rustc_hash::FxHashMap;

use super::loading::ReadyKernel;
use crate::address::{DeviceAddr, HostAddr};
use crate::backend::Queue;
use crate::error::DeviceError;
use crate::event::Stats;
use crate::mapping::{Plan, Request};
use crate::pool::{Block, Cache};
use crate::sync::{Mutex, lock};

/// Threads beyond this many share slots, and fall back to a list when they meet.
const SLOTS: usize = 64;

/// Written by its lane's holder alone, so it needs no atomic addition.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub fn add(&self, amount: usize) {
        self.0.store(self.0.load(Relaxed) + amount as u64, Relaxed);
    }
}

#[derive(Default)]
pub struct Counters {
    pub launches: Counter,
    pub copies_to_device: Counter,
    pub bytes_to_device: Counter,
    pub copies_from_device: Counter,
    pub bytes_from_device: Counter,
    cached_bytes: AtomicUsize,
}

/// The state of one construct.
#[derive(Default)]
pub struct Work {
    pub request: Request,
    pub plan: Plan,
    /// Beside each of the request's `privates`, its storage.
    pub privates: Vec<Block>,
    /// New storage, of which the queue has yet to be told.
    pub fresh: Vec<(DeviceAddr, usize)>,
}

#[repr(align(128))]
pub struct Lane {
    pub queue: Box<dyn Queue>,
    pub cache: Cache,
    pub counters: Arc<CachePadded<Counters>>,
    pub work: Work,
    pub arguments: Vec<u64>,
    /// For observers, what stands for each item on the device.
    pub values: Vec<u64>,
    pub kernels: Vec<ReadyKernel>,
    pub kernel_of_region: FxHashMap<HostAddr, usize>,
    /// The registry's generation that `kernels` belong to.
    pub generation: u64,
    slot: usize,
}

impl Lane {
    #[inline(always)]
    pub fn publish_cache_size(&self) {
        self.counters.cached_bytes.store(self.cache.bytes(), Relaxed);
    }

    pub fn forget_kernels(&mut self) {
        self.kernel_of_region.clear();
        self.kernels.clear();
    }
}

#[derive(Default)]
struct Shared {
    /// Idle lanes whose slots were taken.
    #[expect(clippy::vec_box, reason = "lanes move between here and the slots by pointer")]
    spare: Vec<Box<Lane>>,
    counters: Vec<Arc<CachePadded<Counters>>>,
}

pub struct Lanes {
    slots: Box<[CachePadded<AtomicCell<Option<Box<Lane>>>>; SLOTS]>,
    shared: Mutex<Shared>,
    /// A GPU's lane has a stream and pinned memory, so another thread's idle one beats a new one.
    are_costly: bool,
}

const _: () = assert!(AtomicCell::<Option<Box<Lane>>>::is_lock_free());

#[inline(always)]
fn own_slot() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static SLOT: Cell<usize> = const { Cell::new(SLOTS) };
    }
    SLOT.with(|slot| {
        if slot.get() == SLOTS {
            slot.set(THREADS.fetch_add(1, Relaxed) % SLOTS);
        }
        slot.get() % SLOTS
    })
}

impl Lanes {
    pub fn new(are_costly: bool) -> Self {
        Self { slots: Box::new(std::array::from_fn(|_| CachePadded::default())), shared: Mutex::default(), are_costly }
    }

    #[inline(always)]
    pub fn take(
        &self,
        new_queue: impl FnOnce() -> Result<Box<dyn Queue>, DeviceError>,
    ) -> Result<Box<Lane>, DeviceError> {
        let slot = own_slot();
        match self.slots[slot].take() {
            Some(lane) => Ok(lane),
            None => self.take_another(slot, new_queue),
        }
    }

    #[cold]
    fn take_another(
        &self,
        slot: usize,
        new_queue: impl FnOnce() -> Result<Box<dyn Queue>, DeviceError>,
    ) -> Result<Box<Lane>, DeviceError> {
        let spare = lock(&self.shared).spare.pop();
        if let Some(mut lane) =
            spare.or_else(|| self.slots.iter().filter(|_| self.are_costly).find_map(|slot| slot.take()))
        {
            lane.slot = slot;
            return Ok(lane);
        }
        let (queue, counters) = (new_queue()?, Arc::<CachePadded<Counters>>::default());
        lock(&self.shared).counters.push(counters.clone());
        let (cache, work, arguments, values, kernels, kernel_of_region) = Default::default();
        Ok(Box::new(Lane {
            queue,
            cache,
            counters,
            work,
            arguments,
            values,
            kernels,
            kernel_of_region,
            generation: 0,
            slot,
        }))
    }

    #[inline(always)]
    pub fn put_back(&self, lane: Box<Lane>) {
        lane.publish_cache_size();
        if let Some(displaced) = self.slots[lane.slot % SLOTS].swap(Some(lane)) {
            lock(&self.shared).spare.push(displaced);
        }
    }

    /// Visits the lanes that no thread is using, with no lock held.
    pub fn for_each_idle(&self, mut visit: impl FnMut(&mut Lane)) {
        let mut lanes = std::mem::take(&mut lock(&self.shared).spare);
        lanes.extend(self.slots.iter().filter_map(|slot| slot.take()));
        for mut lane in lanes {
            visit(&mut lane);
            self.put_back(lane);
        }
    }

    /// The launches and copies of all lanes, and the bytes in their caches.
    pub fn totals(&self) -> (Stats, usize) {
        let all = &lock(&self.shared).counters;
        let sum =
            |counter: fn(&Counters) -> &Counter| all.iter().map(|counters| counter(counters).0.load(Relaxed)).sum();
        let stats = Stats {
            launches: sum(|counters| &counters.launches),
            copies_to_device: sum(|counters| &counters.copies_to_device),
            bytes_to_device: sum(|counters| &counters.bytes_to_device),
            copies_from_device: sum(|counters| &counters.copies_from_device),
            bytes_from_device: sum(|counters| &counters.bytes_from_device),
            ..Stats::default()
        };
        (stats, all.iter().map(|counters| counters.cached_bytes.load(Relaxed)).sum())
    }

    pub fn freeze(&self) -> impl Sized {
        lock(&self.shared)
    }
}
