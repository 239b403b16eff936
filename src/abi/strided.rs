//! Decoding an item of `target update` that has gaps, such as `m[1:2][0:3:2]`.
//!
//! The compiler gives one record for each dimension, outermost first, and a last one for the
//! element. Up to clang 22 that is (0, 1, size) and offsets count elements; from clang 23 it is
//! (0, size, 1) and offsets count bytes.

use object::{Object, ObjectSection};
use once_cell::race::OnceBool;

use super::array;
use super::layout::DimensionRecord;
use super::maps::RawItem;
use crate::clause::{Item, MapFlags};
use crate::mapping::Request;
use crate::runtime::Fault;
use crate::shape::{Dimension, MOST_DIMENSIONS, Shape};
use crate::source::Site;
use crate::sys::LoadedObject;

const FIRST_CLANG_WITH_BYTE_OFFSETS: u32 = 23;

/// # Safety
/// `raw.begin` points to `raw.size` records.
pub unsafe fn decode(raw: RawItem, site: Site, request: &mut Request) -> Result<(), Box<Fault>> {
    let refuse = |why: &str| Fault::invalid(format!("the strided section {} {why}", raw.name));
    let unknown = || {
        refuse(&format!(
            "has more than {MOST_DIMENSIONS} dimensions, or the compiler described it wrongly, as clang does for a \
             structure's member\n  update it through a pointer to the array, or without the stride"
        ))
    };
    if !(2..=MOST_DIMENSIONS as i64 + 1).contains(&raw.size) {
        return Err(unknown());
    }
    // SAFETY: the caller's contract.
    let records = unsafe { array(raw.begin.as_ptr::<DimensionRecord>(), raw.size as usize) };
    let (element, dimensions) = records.split_last().ok_or_else(unknown)?;
    let (len, counts_bytes) = match (element.offset, element.count, element.stride) {
        (0, 1, 1) => (1, dimensions.iter().rev().skip(1).any(|outer| outer.offset != 0) && is_from_newer_clang(site)),
        (0, 1, len) => (len, false),
        (0, len, 1) => (len, true),
        _ => return Err(unknown()),
    };
    if len == 0 || dimensions.iter().any(|dimension| dimension.count == 0) {
        return Ok(());
    }
    // In elements, only the innermost offset has a known unit. An outer one is taken in steps of its
    // stride, which is right unless that dimension has both an offset and a step.
    let start = dimensions.iter().rev().enumerate().fold(raw.base, |start, (depth, dimension)| {
        let unit = if counts_bytes {
            1
        } else if depth == 0 {
            len
        } else {
            dimension.stride
        };
        start + dimension.offset.wrapping_mul(unit)
    });
    let dimensions = (dimensions.iter().rev()).map(|&DimensionRecord { count, stride, .. }| Dimension {
        count,
        to_stride: stride,
        from_stride: stride,
    });
    let shape = Shape::new(len, dimensions)
        .filter(|shape| start.0.checked_add(shape.to_extent()).is_some_and(|end| end <= isize::MAX as usize))
        .ok_or_else(|| refuse("has a negative length or stride, or one that overflows\n  check its bounds"))?;
    let mut item = Item { base: raw.base, begin: start, len: shape.to_extent(), flags: raw.flags(), name: raw.name };
    if !shape.is_contiguous() {
        item.flags |= MapFlags::STRIDED;
        request.strided.push((request.items.len(), shape));
    }
    request.items.push(item);
    Ok(())
}

/// With one-byte elements both forms have the same last record, and a data construct carries no
/// version. The compiler's note in the file settles it.
#[cold]
fn is_from_newer_clang(site: Site) -> bool {
    static ANSWER: OnceBool = OnceBool::new();
    let version = || {
        let file = std::fs::read(LoadedObject::holding(site.0)?.path).ok()?;
        let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*file).ok()?;
        let notes = String::from_utf8_lossy(elf.section_by_name(".comment")?.data().ok()?).into_owned();
        notes.split("clang version ").skip(1).filter_map(|rest| rest.split('.').next()?.parse::<u32>().ok()).max()
    };
    ANSWER.get_or_init(|| version().is_some_and(|major| major >= FIRST_CLANG_WITH_BYTE_OFFSETS))
}
