//! A zip's central directory.
//!
//! The `zip` crate, which writes our zips, is not used here: it holds the whole directory
//! in memory before any limit applies, and hides entries that share a name.

use std::borrow::Cow;
use std::ops::Range;

use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::Error;
use crate::tree::FIXED_TIME;

const END: &[u8] = b"PK\x05\x06";
const END_BYTES: usize = 22;
const END64: &[u8] = b"PK\x06\x06";
const END64_BYTES: usize = 56;
const LOCATOR64_BYTES: usize = 20;
const CENTRAL: &[u8] = b"PK\x01\x02";
const CENTRAL_BYTES: usize = 46;
const LOCAL: &[u8] = b"PK\x03\x04";
const LOCAL_BYTES: usize = 30;

const ZIP64_FIELD: u16 = 0x0001;
const UNIX_TIME_FIELD: u16 = 0x5455;
const UNICODE_PATH_FIELD: u16 = 0x7075;

const MADE_ON_UNIX: u8 = 3;
const MADE_ON_MACOS: u8 = 19;

/// The upper half of code page 437, the default encoding of names in a zip.
const CP437: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
                     └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";

/// One entry, as the directory states it.
pub struct Entry<'a> {
    pub name: Cow<'a, str>,
    pub encrypted: bool,
    pub method: u16,
    pub crc: u32,
    pub size: u64,
    pub modified: i64,
    /// Absent if the zip was made where files have no modes.
    pub unix_mode: Option<u16>,
    pub marked_as_folder: bool,
    pub compressed: &'a [u8],
    /// Where its header and data lie in the zip.
    pub extent: Range<usize>,
}

/// Whether `bytes` start with an entry, as all but a few zips do.
pub fn starts_as_zip(bytes: &[u8]) -> bool {
    bytes.starts_with(LOCAL)
}

/// The entries of `zip`, read one at a time.
pub fn entries(zip: &[u8]) -> Result<impl Iterator<Item = Result<Entry<'_>, Error>>, Error> {
    let (body, mut directory) = locate(zip).ok_or(Error::BadZip(if starts_as_zip(zip) {
        "it is cut short"
    } else {
        "it has no list of files"
    }))?;
    Ok(std::iter::from_fn(move || {
        (!directory.is_empty()).then(|| {
            let parsed = parse(body, directory);
            directory = parsed.as_ref().map_or(&[], |(_, rest)| rest);
            let damaged = Error::BadZip("its list of files is damaged");
            parsed.map(|(entry, _)| entry).ok_or(damaged)
        })
    }))
}

/// Returns the zip's body, from which entry offsets count, and its central directory.
fn locate(zip: &[u8]) -> Option<(&[u8], &[u8])> {
    let last = zip.len().checked_sub(END_BYTES)?;
    let mut ends = (last.saturating_sub(u16::MAX.into())..=last).rev();
    ends.find_map(|end| {
        let record = Some(&zip[end..]).filter(|it| it.starts_with(END))?;
        let end64 = end.checked_sub(LOCATOR64_BYTES + END64_BYTES);
        let (end, size, offset) = match end64.filter(|&at| zip[at..].starts_with(END64)) {
            Some(at) => (at, u64_at(zip, at + 40)?, u64_at(zip, at + 48)?),
            None => (end, u32_at(record, 12)?.into(), u32_at(record, 16)?.into()),
        };
        let start = end.checked_sub(size.try_into().ok()?)?;
        // A zip may follow something else, such as a zipapp's first line.
        let origin = start.checked_sub(offset.try_into().ok()?)?;
        Some((&zip[origin..start], &zip[start..end]))
    })
}

/// The first entry of `directory`, and what follows it.
fn parse<'a>(body: &'a [u8], directory: &'a [u8]) -> Option<(Entry<'a>, &'a [u8])> {
    let (header, rest) = directory.split_at_checked(CENTRAL_BYTES)?;
    header.starts_with(CENTRAL).then_some(())?;
    let (name, rest) = rest.split_at_checked(u16_at(header, 28)?.into())?;
    let (extra, rest) = rest.split_at_checked(u16_at(header, 30)?.into())?;
    let rest = rest.get(u16_at(header, 32)?.into()..)?;

    let mut wide_values = field(extra, ZIP64_FIELD).unwrap_or_default().chunks(8);
    let mut widened = |at| match u32_at(header, at)? {
        u32::MAX => u64_at(wide_values.next()?, 0),
        narrow => Some(narrow.into()),
    };
    let size = widened(24)?;
    let compressed_size = usize::try_from(widened(20)?).ok()?;
    let start = usize::try_from(widened(42)?).ok()?;

    let local = body.get(start..).filter(|it| it.starts_with(LOCAL))?;
    let skipped = LOCAL_BYTES + usize::from(u16_at(local, 26)?) + usize::from(u16_at(local, 28)?);
    let compressed = local.get(skipped..)?.get(..compressed_size)?;
    let has_modes = [MADE_ON_UNIX, MADE_ON_MACOS].contains(&header[5]);
    let entry = Entry {
        name: decode_name(name, extra),
        encrypted: header[8] & 1 != 0,
        method: u16_at(header, 10)?,
        crc: u32_at(header, 16)?,
        size,
        modified: modified(header, extra).unwrap_or(FIXED_TIME),
        unix_mode: u16_at(header, 40).filter(|&mode| has_modes && mode != 0),
        marked_as_folder: header[38] & 0x10 != 0,
        compressed,
        extent: start..start + skipped + compressed_size,
    };
    Some((entry, rest))
}

/// Tries UTF-8 first: many tools write it without saying so, and other text is rarely valid UTF-8.
fn decode_name<'a>(name: &'a [u8], extra: &'a [u8]) -> Cow<'a, str> {
    // The field is stale if a tool that did not know it has renamed the entry.
    let unicode = field(extra, UNICODE_PATH_FIELD)
        .filter(|field| u32_at(field, 1) == Some(crc32fast::hash(name)))
        .and_then(|field| field.get(5..))
        .filter(|name| !name.is_empty());
    let from_cp437 = |&byte: &u8| match byte.checked_sub(128) {
        Some(index) => CP437.chars().nth(index.into()).unwrap_or('?'),
        None => byte.into(),
    };
    match str::from_utf8(unicode.unwrap_or(name)) {
        Ok(name) => name.into(),
        Err(_) => name.iter().map(from_cp437).collect(),
    }
}

/// Prefers the exact Unix time to the DOS time, as Python validates bytecode by its source's time.
fn modified(header: &[u8], extra: &[u8]) -> Option<i64> {
    if let Some([flags, times @ ..]) = field(extra, UNIX_TIME_FIELD)
        && flags & 1 != 0
    {
        return u32_at(times, 0).map(i64::from);
    }
    let stamp = u32_at(header, 12)?;
    let bits = |from: u32, count: u32| i8::try_from((stamp >> from) & ((1 << count) - 1)).ok();
    let (year, month, day) = (1980 + i16::from(bits(25, 7)?), bits(21, 4)?, bits(16, 5)?);
    let (hour, minute, second) = (bits(11, 5)?, bits(5, 6)?, bits(0, 5)? * 2);
    let time = DateTime::new(year, month, day, hour, minute, second, 0).ok()?;
    Some(Offset::UTC.to_timestamp(time).ok()?.as_second())
}

fn field(mut extra: &[u8], id: u16) -> Option<&[u8]> {
    loop {
        let (data, rest) = extra.get(4..)?.split_at_checked(u16_at(extra, 2)?.into())?;
        if u16_at(extra, 0)? == id {
            return Some(data);
        }
        extra = rest;
    }
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
