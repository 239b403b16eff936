use super::*;

fn cubin(abi_version: u8, flags: u32) -> Vec<u8> {
    let mut header = vec![0; 64];
    header[..4].copy_from_slice(b"\x7fELF");
    header[8] = abi_version;
    header[18] = 190;
    header[48..52].copy_from_slice(&flags.to_le_bytes());
    header
}

fn contained(image: &[u8]) -> Vec<u8> {
    let len = image.len() as u64;
    let words = [0x1_ad10_ff10, 72 + len, 32, 40, 1, 0, 0, 72, len];
    words.iter().flat_map(|word| word.to_le_bytes()).chain(image.iter().copied()).collect()
}

fn amd(name: &str) -> Architecture {
    Architecture::Amd(AmdTarget::parse(name).unwrap())
}

#[test]
fn both_cubin_layouts_name_their_processor() {
    let builds =
        [(7, 0x005a_055a, "sm_90"), (7, 0x005a_0d5a, "sm_90a"), (8, 0x0600_5a04, "sm_90"), (8, 0x0600_6402, "sm_100")];
    for (abi_version, flags, name) in builds {
        assert_eq!(Image::parse(&cubin(abi_version, flags)).unwrap().architecture().to_string(), name);
    }
}

#[test]
fn a_cubin_runs_on_its_own_and_later_minor_versions() {
    let fit =
        |sm, exact, device| Architecture::Cuda { sm, exact }.fit(&Architecture::Cuda { sm: device, exact: false });
    assert!(fit(80, false, 86).is_some());
    assert!(fit(86, false, 86) > fit(80, false, 86));
    assert!(fit(90, true, 90) > fit(90, false, 90));
    assert_eq!([fit(86, false, 80), fit(80, false, 90), fit(100, true, 103)], [None; 3]);
}

#[test]
fn an_amd_image_needs_its_processor_and_the_modes_it_fixes() {
    let fit = |image| amd(image).fit(&amd("gfx942:sramecc+:xnack-"));
    assert!(fit("gfx942:xnack-") > fit("gfx942"));
    assert!(fit("gfx942") > fit("gfx9-4-generic:sramecc+:xnack-"));
    assert!(fit("gfx9-4-generic").is_some());
    assert_eq!([fit("gfx942:xnack+"), fit("gfx942:sramecc-"), fit("gfx90a"), fit("gfx9-generic")], [None; 4]);
    assert_eq!(amd("gfx90a:xnack-:sramecc+").to_string(), "gfx90a:sramecc+:xnack-");
}

#[test]
fn a_section_gives_each_image_across_padding() {
    let section = [contained(&cubin(7, 90)), vec![0; 8], contained(b"BC\xc0\xde")].concat();
    let kinds: Vec<_> = container::in_section(&section).unwrap().iter().map(|image| image.kind).collect();
    assert_eq!(kinds, [ImageKind::Cuda, ImageKind::Bitcode]);
    assert!(container::in_section(&section[..section.len() - 1]).is_err());
    assert!(in_file(b"#!/bin/sh\n").unwrap().is_empty());
}
