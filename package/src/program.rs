//! Recognises programs and their platforms by their first bytes.

use crate::Error;

const ELF: &[u8] = b"\x7fELF";
/// Enough leading bytes to recognise a program and its platform.
pub const HEAD_BYTES: u64 = 20;

/// Whether this is the start of a Linux program or of a script.
pub fn is_program(head: &[u8]) -> bool {
    head.starts_with(ELF) || head.starts_with(b"#!")
}

/// Whether this is the start of a compiled program, for any platform.
pub fn is_binary(head: &[u8]) -> bool {
    head.starts_with(ELF) || foreign_platform(head).is_some()
}

/// The platform of a binary that the guest cannot run.
pub fn foreign_platform(head: &[u8]) -> Option<&'static str> {
    match head {
        [0x7f, b'E', b'L', b'F', ..] => match head.get(18..20)? {
            [0x3e, 0] => None,
            [0xb7, 0] => Some("arm64"),
            [0x28, 0] => Some("32-bit Arm"),
            [0x03, 0] => Some("32-bit x86"),
            _ => Some("another processor"),
        },
        [0xcf, 0xfa, 0xed, 0xfe, 0x0c, ..] => Some("macOS on arm64 (Mach-O)"),
        [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..] => {
            Some("macOS (Mach-O)")
        }
        [b'M', b'Z', ..] => Some("Windows"),
        _ => None,
    }
}

/// Refuses the program `what` if it is for another platform.
pub fn check_platform(what: &str, head: &[u8]) -> Result<(), Error> {
    match foreign_platform(head) {
        None => Ok(()),
        Some(platform) => Err(Error::Platform {
            what: what.to_owned(),
            platform: platform.to_owned(),
        }),
    }
}
