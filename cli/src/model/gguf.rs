//! The header of a GGUF file, as ggml's `docs/gguf.md` describes it. No weights are read.
//!
//! ggml has a reader, but `explain` works without a host. Every length is checked against the
//! file's before it is used, so a damaged file fails at once and allocates nothing large.

use std::collections::HashMap;
use std::io::{BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};
use ggml_rs_core::Format;

const MAX_NAME_BYTES: u64 = 65_535;
/// Limits, each over ten times what the largest models have, that keep reading to about a second.
const MAX_ENTRIES: u64 = 1 << 17;
const MAX_STRINGS: u64 = 1 << 24;
const MAX_KEPT_BYTES: u64 = 1 << 24;
/// An array that is longer is no setting for each layer, and is skipped.
const MAX_LAYERS: u64 = 4096;
const DEFAULT_ALIGNMENT: u64 = 32;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub struct Header {
    /// The metadata that are whole numbers, or short arrays of them.
    pub numbers: HashMap<String, Vec<u64>>,
    pub tensors: Vec<TensorInfo>,
}

impl Header {
    pub fn number(&self, name: &str) -> Option<u64> {
        self.numbers.get(name)?.first().copied()
    }
}

pub struct TensorInfo {
    pub name: String,
    pub shape: [usize; 4],
    /// `None` if no kernel of ours knows it.
    pub format: Option<Format>,
    /// Where its data end, from the start of all tensors'; for an unknown format, where they start.
    end: u64,
}

struct Reader<R> {
    input: BufReader<R>,
    position: u64,
    length: u64,
    /// The strings in values so far, and the bytes of names and numbers.
    strings: u64,
    kept: u64,
}

pub fn read(mut input: impl Read + Seek) -> Result<Header> {
    let length = input.seek(SeekFrom::End(0))?;
    input.rewind()?;
    let mut reader =
        Reader { input: BufReader::new(input), position: 0, length, strings: 0, kept: 0 };
    ensure!(length >= 4 && reader.bytes()? == *b"GGUF", "it is not a GGUF file");
    match reader.u32()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => bail!("it is big-endian"),
        version => bail!("it has GGUF version {version}, not 2 or 3"),
    }
    let header = (reader.header())
        .with_context(|| format!("its header is damaged near byte {}", reader.position))?;

    let alignment = header.number("general.alignment").unwrap_or(DEFAULT_ALIGNMENT);
    ensure!(alignment.is_power_of_two(), "its alignment, {alignment}, is not a power of two");
    let data = length.saturating_sub(reader.position.next_multiple_of(alignment));
    if let Some(TensorInfo { name, .. }) = header.tensors.iter().find(|tensor| tensor.end > data) {
        bail!("it is cut short: the data of {name:?} reach past its {length} bytes");
    }
    Ok(header)
}

/// The bytes of a value that is neither a string nor an array.
fn scalar_bytes(kind: u32) -> Result<u64> {
    Ok(match kind {
        0 | 1 | 7 => 1,
        2 | 3 => 2,
        4..=6 => 4,
        10..=12 => 8,
        _ => bail!("a value has the unknown type {kind}"),
    })
}

impl<R: Read + Seek> Reader<R> {
    fn header(&mut self) -> Result<Header> {
        let (tensors, values) = (self.count(24)?, self.count(13)?);
        let entries = tensors + values;
        ensure!(
            entries <= MAX_ENTRIES,
            "it has {entries} tensors and keys, and the limit is {MAX_ENTRIES}"
        );
        let mut numbers = HashMap::new();
        for _ in 0..values {
            let name = self.name()?;
            numbers.extend(self.value()?.map(|number| (name, number)));
        }
        Ok(Header { numbers, tensors: (0..tensors).map(|_| self.tensor()).collect::<Result<_>>()? })
    }

    fn tensor(&mut self) -> Result<TensorInfo> {
        let (name, dimensions) = (self.name()?, self.u32()?);
        ensure!(dimensions <= 4, "{name:?} has {dimensions} dimensions");
        let (mut shape, mut elements) = ([1; 4], 1u64);
        for size in &mut shape[..dimensions as usize] {
            let found = self.u64()?;
            elements = elements.saturating_mul(found);
            ensure!(found <= i32::MAX as u64 && elements < 1 << 48, "{name:?} is too large");
            *size = found as usize;
        }
        let (format, offset) = (Format::from_id(self.u32()?), self.u64()?);
        let end = offset.saturating_add(format.map_or(0, |format| format.row_bytes(elements)));
        Ok(TensorInfo { name, shape, format, end })
    }

    /// Reads whole numbers, and skips any other value.
    fn value(&mut self) -> Result<Option<Vec<u64>>> {
        let (kind, count) = match self.u32()? {
            ARRAY => (self.u32()?, self.count(1)?),
            kind => (kind, 1),
        };
        if kind != STRING {
            let bytes = scalar_bytes(kind)?;
            if !matches!(kind, 0..=5 | 10 | 11) || count > MAX_LAYERS {
                return self.skip(count.saturating_mul(bytes)).map(|()| None);
            }
            self.spend(count * bytes)?;
            let mut number = || {
                let mut number = [0; 8];
                self.input.read_exact(&mut number[..bytes as usize])?;
                Ok(u64::from_le_bytes(number))
            };
            return (0..count).map(|_| number()).collect::<Result<_>>().map(Some);
        }
        self.strings += count;
        ensure!(
            self.strings <= MAX_STRINGS,
            "it has {} strings, and the limit is {MAX_STRINGS}",
            self.strings
        );
        for _ in 0..count {
            let length = self.u64()?;
            self.skip(length)?;
        }
        Ok(None)
    }

    fn name(&mut self) -> Result<String> {
        let length = self.u64()?;
        // A hole of zeros, as an unfinished download leaves, would read as endless empty names.
        ensure!((1..=MAX_NAME_BYTES).contains(&length), "a name has {length} bytes");
        self.spend(length)?;
        let mut name = vec![0; length as usize];
        self.input.read_exact(&mut name)?;
        Ok(String::from_utf8_lossy(&name).into_owned())
    }

    /// The number of some items, each of at least `item_bytes`.
    fn count(&mut self, item_bytes: u64) -> Result<u64> {
        let count = self.u64()?;
        let fits = count <= (self.length - self.position) / item_bytes;
        ensure!(fits, "the file is too short for {count} items");
        Ok(count)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn skip(&mut self, bytes: u64) -> Result<()> {
        self.advance(bytes)?;
        Ok(self.input.seek_relative(bytes.try_into()?)?)
    }

    /// Advances over bytes that will be held in memory.
    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.kept += bytes;
        ensure!(
            self.kept <= MAX_KEPT_BYTES,
            "its names and numbers exceed the limit of {MAX_KEPT_BYTES} bytes"
        );
        self.advance(bytes)
    }

    fn advance(&mut self, bytes: u64) -> Result<()> {
        ensure!(bytes <= self.length - self.position, "the file ends too soon");
        self.position += bytes;
        Ok(())
    }
}
