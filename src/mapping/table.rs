//! The table's locks, and look-up and change under them.

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use crossbeam_utils::CachePadded;

use super::shard::{Entry, EntryId, SHARDS, Shard, ShardSet, Span, State, shard_of};
use crate::address::HostAddr;
use crate::sync::{self, AtomicBool, AtomicU64, Condvar, Mutex, MutexGuard};

pub struct Table {
    shards: Box<[CachePadded<Mutex<Shard>>; SHARDS]>,
    /// The shards that hold an entry with a far base. Each changes its bit under its own lock.
    far_bases: AtomicU64,
    contended: AtomicBool,
    /// Counts the times that waiters were woken. Taken after shard locks.
    wakings: Mutex<u64>,
    woken: Condvar,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            shards: Box::new(std::array::from_fn(|_| CachePadded::default())),
            far_bases: AtomicU64::new(0),
            contended: AtomicBool::new(false),
            wakings: Mutex::new(0),
            woken: Condvar::new(),
        }
    }
}

impl Table {
    /// Whether a construct has ever had to wait for another's exclusive mapping.
    pub fn is_contended(&self) -> bool {
        self.contended.load(Relaxed)
    }

    /// Holds every lock, across a `fork`.
    pub fn freeze(&self) -> impl Sized {
        let shards: Vec<_> = self.shards.iter().map(|shard| sync::lock(shard)).collect();
        (shards, sync::lock(&self.wakings))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Absent,
    Contained(EntryId),
    Overlapping(EntryId),
}

/// The shards that a thread holds.
pub struct Locked<'a> {
    table: &'a Table,
    guards: ArrayVec<MutexGuard<'a, Shard>, SHARDS>,
    /// For each held shard, its place in `guards`.
    places: [u8; SHARDS],
    held: ShardSet,
    far_bases: ShardSet,
    /// What the survey so far would have needed as well.
    missing: ShardSet,
    /// A shard in which the survey met something in transit.
    obstructed: Option<usize>,
}

impl<'a> Locked<'a> {
    /// Holds nothing yet. It is large, so it is made in place and filled through a reference.
    #[inline(always)]
    pub fn new(table: &'a Table) -> Self {
        let none = ShardSet::default();
        let guards = ArrayVec::new();
        Self { table, guards, places: [u8::MAX; SHARDS], held: none, far_bases: none, missing: none, obstructed: None }
    }

    #[inline(always)]
    pub fn acquire(&mut self, shards: ShardSet) {
        debug_assert!(self.guards.is_empty(), "shards are locked together, in rising order");
        for shard in shards.iter() {
            self.places[shard] = self.guards.len() as u8;
            self.guards.push(sync::lock(&self.table.shards[shard]));
        }
        self.held = shards;
        self.far_bases = ShardSet(self.table.far_bases.load(Relaxed));
    }

    /// Repeats `survey`, which changes no entry, until it has had every shard it needs and has met
    /// nothing in transit. Its result then holds for as long as the locks do.
    #[inline(always)]
    pub fn survey<R>(&mut self, shards: ShardSet, mut survey: impl FnMut(&mut Self) -> R) -> R {
        self.acquire(shards);
        loop {
            let result = survey(self);
            if self.missing.is_empty() && self.obstructed.is_none() {
                return result;
            }
            self.try_again();
        }
    }

    #[cold]
    fn try_again(&mut self) {
        let (table, shards) = (self.table, self.held | std::mem::take(&mut self.missing));
        if let Some(shard) = self.obstructed.take() {
            self.shard_mut(shard).has_waiters = true;
            let mut wakings = sync::lock(&table.wakings);
            self.guards.clear();
            let seen = *wakings;
            while *wakings == seen {
                wakings = sync::wait(&table.woken, wakings);
            }
        }
        self.guards.clear();
        self.acquire(shards);
    }

    /// Whether `shards` are all held. If not, the survey is repeated with them.
    #[inline(always)]
    pub fn need(&mut self, shards: ShardSet) -> bool {
        let missing = shards.without(self.held);
        if !missing.is_empty() {
            self.missing |= missing;
        }
        missing.is_empty()
    }

    #[inline(always)]
    pub fn holds(&self, shards: ShardSet) -> bool {
        shards.without(self.held).is_empty()
    }

    /// Repeats the survey once this entry's shard has settled something.
    #[cold]
    pub fn wait_for(&mut self, id: EntryId) {
        if self.entry(id).state == State::Exclusive {
            self.table.contended.store(true, Relaxed);
        }
        self.obstructed = Some(id.shard());
    }

    #[inline(always)]
    pub fn wake_waiters(&mut self) {
        if self.guards.iter_mut().fold(false, |any, shard| any | std::mem::take(&mut shard.has_waiters)) {
            *sync::lock(&self.table.wakings) += 1;
            self.table.woken.notify_all();
        }
    }

    #[inline(always)]
    pub fn shard(&self, shard: usize) -> &Shard {
        &self.guards[self.places[shard] as usize]
    }

    #[inline(always)]
    pub fn shard_mut(&mut self, shard: usize) -> &mut Shard {
        &mut self.guards[self.places[shard] as usize]
    }

    #[inline(always)]
    pub fn entry(&self, id: EntryId) -> &Entry {
        &self.shard(id.shard()).entries[id.slot()]
    }

    #[inline(always)]
    pub fn entry_mut(&mut self, id: EntryId) -> &mut Entry {
        &mut self.shard_mut(id.shard()).entries[id.slot()]
    }

    /// The entry for `len` bytes at `begin`, whose shard is held. The entry's own shard is held
    /// too; where a shard is missing, the answer is `Absent` and the survey will be repeated.
    #[inline(always)]
    pub fn find(&mut self, begin: HostAddr, len: usize) -> Lookup {
        match self.shard(shard_of(begin)).spans.at_or_below(begin.0) {
            Some((_, span)) if begin < { span.end } => match self.need(ShardSet::one(span.id.shard())) {
                false => Lookup::Absent,
                true if len <= span.end - begin => Lookup::Contained(span.id),
                true => Lookup::Overlapping(span.id),
            },
            _ if len == 0 => self.find_by_base(begin),
            _ => self.find_starting_within(begin, len),
        }
    }

    #[inline(always)]
    fn find_starting_within(&mut self, begin: HostAddr, len: usize) -> Lookup {
        let shards = ShardSet::covering(begin, len);
        if !self.need(shards) {
            return Lookup::Absent;
        }
        let (mut lowest, mut found) = ((begin + len).0, Lookup::Absent);
        for shard in shards.iter() {
            if let Some((start, span)) = self.shard(shard).spans.above(begin.0).next()
                && start < lowest
            {
                (lowest, found) = (start, Lookup::Overlapping(span.id));
            }
        }
        found
    }

    /// The nearest entry above `pointer` whose base is at or below it.
    fn find_by_base(&mut self, pointer: HostAddr) -> Lookup {
        let shards = ShardSet::one(shard_of(pointer)) | self.far_bases;
        if pointer.is_null() || !self.need(shards) {
            return Lookup::Absent;
        }
        let next_in = |shard| self.shard(shard).spans.above(pointer.0).next().filter(|next| next.1.id.shard() == shard);
        let matches = shards.iter().filter_map(next_in).filter(|next| self.entry(next.1.id).base <= pointer);
        matches.min_by_key(|next| next.0).map_or(Lookup::Absent, |next| Lookup::Contained(next.1.id))
    }

    /// Adds an entry that overlaps none. The shards that cover it are held.
    #[inline(always)]
    pub fn insert(&mut self, entry: Entry) -> EntryId {
        let home = shard_of(entry.begin);
        let id = EntryId::new(home, self.shard_mut(home).add(entry));
        for shard in ShardSet::covering(entry.begin, entry.len).iter() {
            self.shard_mut(shard).spans.insert(entry.begin.0, Span { end: entry.begin + entry.len, id });
        }
        if entry.has_far_base() {
            self.count_far_base(home, 1);
        }
        id
    }

    /// The shards that cover the entry are held.
    #[inline(always)]
    pub fn remove(&mut self, id: EntryId) {
        let entry = self.entry(id);
        let (begin, len) = (entry.begin, entry.len);
        if entry.has_far_base() {
            self.count_far_base(id.shard(), -1);
        }
        for shard in ShardSet::covering(begin, len).iter() {
            self.shard_mut(shard).spans.remove(begin.0);
        }
        self.shard_mut(id.shard()).vacate(id.slot());
    }

    fn count_far_base(&mut self, shard: usize, change: i32) {
        let count = &mut self.shard_mut(shard).far_bases;
        let had_any = *count != 0;
        *count = count.wrapping_add_signed(change);
        if had_any != (*count != 0) {
            let bit = ShardSet::one(shard);
            self.table.far_bases.fetch_xor(bit.0, Relaxed);
            self.far_bases |= bit;
        }
    }
}
