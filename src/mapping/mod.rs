//! The present table of one device, and OpenMP's mapping rules (5.2 section 5.8.3).
//!
//! This layer decides; it never allocates device memory, copies or calls a driver. A construct
//! goes through it in three steps:
//!
//! 1. `enter`, `exit`, `leave` or `update` makes all of the construct's decisions at once, under
//!    the locks of the shards that its items touch, and writes them to a [`Plan`].
//! 2. With no lock held, the caller gives new mappings their storage and makes the plan's copies.
//! 3. `settle` publishes the new mappings and removes the ended ones.
//!
//! Between 1 and 3 those mappings are in transit, and a construct that needs one waits in its own
//! step 1. It waits with none of its own in transit, so waits cannot form a cycle.
//!
//! A mapping's count moves once per construct, however many items lie in it, and "new" and "last"
//! are judged for the construct as a whole. That one rule covers structure members, aliases and
//! mappers.

mod direct;
mod enter;
mod exit;
mod ordered;
mod plan;
mod request;
mod shard;
mod survey;
mod table;

pub use direct::{AssociationError, Coverage};
pub use exit::Scope;
pub use plan::{Copy, Plan, PointerWrite, Touched};
pub use request::{AttachWhen, Attachment, Manner, PrivatePointer, Request};
pub use survey::Refusal;
pub use table::Table;

const POINTER_BYTES: usize = size_of::<usize>();
