//! Values as people type them. Each parser takes text from [`tidy`].

use super::Offload;

/// Lower case, without the quotes that files of environment variables often leave in.
pub fn tidy(text: &str) -> String {
    let unquoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.unwrap_or(text).trim().to_ascii_lowercase()
}

pub fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "on" | "true" | "yes" | "y" | "enabled" => Some(true),
        "0" | "off" | "false" | "no" | "n" | "disabled" => Some(false),
        _ => None,
    }
}

pub fn offload(text: &str) -> Option<Offload> {
    match text {
        "default" => Some(Offload::Default),
        "disabled" => Some(Offload::Disabled),
        "mandatory" => Some(Offload::Mandatory),
        _ => None,
    }
}

pub fn integer<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).ok()?.try_into().ok()
}

pub fn bits(text: &str) -> Option<u32> {
    match text {
        "-1" | "all" => Some(u32::MAX),
        _ => integer(text).or_else(|| switch(text).map(|on| if on { u32::MAX } else { 0 })),
    }
}

/// `4096`, `0x1000`, `4k`, `512 mib`, `1.5gb`. Every unit is a power of 1024, as in `OMP_STACKSIZE`.
pub fn size(text: &str) -> Option<usize> {
    if text.starts_with("0x") {
        return integer(text);
    }
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let scale: u128 = match unit.trim_start() {
        "" | "b" | "bytes" => 1,
        "k" | "kb" | "ki" | "kib" => 1 << 10,
        "m" | "mb" | "mi" | "mib" => 1 << 20,
        "g" | "gb" | "gi" | "gib" => 1 << 30,
        "t" | "tb" | "ti" | "tib" => 1 << 40,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // There is no part of a byte, so `1.000` is someone's way to write a thousand.
    if scale == 1 && !fraction.is_empty() {
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    (digits.checked_mul(scale)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?).try_into().ok()
}
