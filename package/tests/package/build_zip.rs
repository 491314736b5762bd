//! Zips written byte by byte, since no library writes every system's quirks.

use std::io::Write;

use flate2::Compression;
use flate2::write::DeflateEncoder;

#[derive(Clone, Default)]
pub struct Item {
    pub name: Vec<u8>,
    pub content: Vec<u8>,
    /// The Unix mode, which zips made on Windows lack.
    pub mode: Option<u32>,
    pub method: u16,
    pub flags: u16,
    pub extra: Vec<u8>,
    pub stated_size: Option<u64>,
    pub stated_offset: Option<u64>,
}

/// Content that starts with `->` makes a link, and a name that ends in `*` a program.
pub fn item(name: &str, content: impl AsRef<[u8]>) -> Item {
    let content = content.as_ref();
    let (mode, content) = match content.strip_prefix(b"->") {
        Some(target) => (0o120_777, target),
        None if name.ends_with('/') => (0o040_700, content),
        None if name.ends_with('*') => (0o104_700, content),
        None => (0o100_600, content),
    };
    Item {
        name: name.trim_end_matches('*').into(),
        content: content.into(),
        mode: Some(mode),
        method: 8,
        ..Item::default()
    }
}

pub fn items(files: &[(&str, &str)]) -> Vec<Item> {
    files.iter().map(|(name, text)| item(name, text)).collect()
}

pub fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    write(&items(files), false)
}

pub fn field(id: u16, data: &[u8]) -> Vec<u8> {
    let header = numbers(&[(id.into(), 2), (data.len() as u64, 2)]);
    [&header, data].concat()
}

/// Encodes each value in little-endian order, in the given number of bytes.
fn numbers(values: &[(u64, usize)]) -> Vec<u8> {
    let bytes = |&(value, width): &(u64, usize)| value.to_le_bytes().into_iter().take(width);
    values.iter().flat_map(bytes).collect()
}

pub fn write(items: &[Item], zip64: bool) -> Vec<u8> {
    const JUNE_2024: u64 = (44 << 25) | (6 << 21) | (1 << 16);
    let narrow = |value| if zip64 { u64::MAX } else { value };
    let (mut body, mut directory) = (Vec::new(), Vec::new());
    for item in items {
        let mut data = item.content.clone();
        // A Deflate stream without the longest match is a Deflate64 stream too.
        if item.method != 0 {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&data).unwrap();
            data = encoder.finish().unwrap();
        }
        let size = item.stated_size.unwrap_or(item.content.len() as u64);
        let offset = item.stated_offset.unwrap_or(body.len() as u64);
        let mut extra = item.extra.clone();
        if zip64 {
            extra.extend(field(
                1,
                &numbers(&[(size, 8), (data.len() as u64, 8), (offset, 8)]),
            ));
        }
        #[rustfmt::skip]
        let shared = numbers(&[
            (20, 2), (item.flags.into(), 2), (item.method.into(), 2), (JUNE_2024, 4),
            (crc32fast::hash(&item.content).into(), 4), (narrow(data.len() as u64), 4),
            (narrow(size), 4), (item.name.len() as u64, 2), (extra.len() as u64, 2),
        ]);
        body.extend([&b"PK\x03\x04"[..], &shared, &item.name, &extra, &data].concat());
        let made_by = [20, if item.mode.is_some() { 3 } else { 0 }];
        let attributes = u64::from(item.mode.unwrap_or(0)) << 16;
        let rest = numbers(&[(0, 6), (attributes, 4), (narrow(offset), 4)]);
        directory.extend(
            [
                &b"PK\x01\x02"[..],
                &made_by,
                &shared,
                &rest,
                &item.name,
                &extra,
            ]
            .concat(),
        );
    }
    let [count, size, offset] = [items.len(), directory.len(), body.len()].map(|it| it as u64);
    body.extend(directory);
    #[rustfmt::skip]
    let ends = [
        (0x0606_4b50, 4), (44, 8), (45, 2), (45, 2), (0, 8), (count, 8), (count, 8), (size, 8), (offset, 8),
        (0x0706_4b50, 4), (0, 4), (offset + size, 8), (1, 4),
        (0x0605_4b50, 4), (0, 4), (count, 2), (count, 2), (narrow(size), 4), (narrow(offset), 4), (0, 2),
    ];
    body.extend(numbers(&ends[if zip64 { 0 } else { 13 }..]));
    body
}
