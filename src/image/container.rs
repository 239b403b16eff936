//! LLVM's offload container, and the section of a program that holds one for each image.

use object::{Object, ObjectSection};

use super::{Elf, Image, ImageError};

pub const MAGIC: &[u8] = b"\x10\xff\x10\xad";

const HEADER_BYTES: usize = 32;
const TOTAL_SIZE_AT: usize = 8;
const ENTRY_OFFSET_AT: usize = 16;
const IMAGE_OFFSET_AT: usize = 24;
const IMAGE_SIZE_AT: usize = 32;

fn field(bytes: &[u8], at: usize) -> Option<usize> {
    Some(usize::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn cut_short() -> ImageError {
    ImageError("its container is cut short".into())
}

pub fn payload(container: &[u8]) -> Result<&[u8], ImageError> {
    let find = || {
        let entry = container.get(field(container, ENTRY_OFFSET_AT)?..)?;
        container.get(field(entry, IMAGE_OFFSET_AT)?..)?.get(..field(entry, IMAGE_SIZE_AT)?)
    };
    find().ok_or_else(cut_short)
}

/// The images that an executable or shared library registers, given the file's contents.
/// A file that is not 64-bit ELF, such as a script, has none.
pub fn in_file(file: &[u8]) -> Result<Vec<Image<'_>>, ImageError> {
    if !file.starts_with(b"\x7fELF\x02\x01") {
        return Ok(Vec::new());
    }
    match Elf::parse(file)?.section_by_name(".llvm.offloading") {
        Some(section) => in_section(section.data()?),
        None => Ok(Vec::new()),
    }
}

pub(super) fn in_section(mut rest: &[u8]) -> Result<Vec<Image<'_>>, ImageError> {
    let mut images = Vec::new();
    // The linker may pad between containers.
    while let Some(start) = rest.windows(MAGIC.len()).position(|bytes| bytes == MAGIC) {
        rest = &rest[start..];
        let size = field(rest, TOTAL_SIZE_AT).filter(|&size| size >= HEADER_BYTES);
        let (container, after) = size.and_then(|size| rest.split_at_checked(size)).ok_or_else(cut_short)?;
        images.push(Image::parse(container)?);
        rest = after;
    }
    Ok(images)
}
