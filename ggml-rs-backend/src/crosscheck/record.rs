//! The file that remembers the checks of one build of the plugin, on one host and kind of card.
//!
//! Each line is one check: `agrees` or `differs`, the kind in hexadecimal, and the op's name. Lines
//! are only appended, so processes may share the file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use ggml_rs_kernels_common::DeviceInfo;
use xxhash_rust::xxh3::Xxh3;

use super::Kind;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: Kind,
    pub op: String,
    pub agrees: bool,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let [outcome @ ("agrees" | "differs"), kind, op] = words[..] else { return None };
        let kind = Kind(u64::from_str_radix(kind, 16).ok()?);
        Some(Self { kind, op: op.escape_debug().to_string(), agrees: outcome == "agrees" })
    }
}

/// With no file, outcomes last as long as the process.
pub struct Record(Option<PathBuf>);

impl Record {
    /// A host is known by the contents of its `libraries`, since its version may not have changed.
    pub fn find(libraries: [Option<PathBuf>; 2], card: &DeviceInfo) -> Self {
        let path = || {
            let plugin = fs::metadata(crate::own_path()?).ok()?;
            let mut hash = Xxh3::new();
            let ours = (plugin.len(), plugin.mtime(), card.caps.architecture.to_string());
            hash.update(format!("{ours:?}").as_bytes());
            for library in libraries {
                hash_file(&mut hash, &library?).ok()?;
            }
            Some(cache()?.join(format!("hosts/{:016x}.txt", hash.digest())))
        };
        Self(path())
    }

    /// A damaged line only means that its check is made again.
    pub fn read(&self) -> Vec<Entry> {
        let bytes = self.0.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).lines().filter_map(Entry::parse).collect()
    }

    pub fn add(&self, Entry { kind, op, agrees }: &Entry) {
        let line = format!("{} {:016x} {op}\n", if *agrees { "agrees" } else { "differs" }, kind.0);
        let append = |path: &PathBuf| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())
        };
        if let Some(Err(error)) = self.0.as_ref().map(append) {
            tracing::info!(
                "{op} will be checked again next time, as {self} is unwritable: {error}"
            );
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_deref().unwrap_or(Path::new("no file")).display().fmt(f)
    }
}

fn hash_file(hash: &mut Xxh3, path: &Path) -> io::Result<()> {
    let (mut file, mut chunk) = (File::open(path)?, vec![0; 1 << 16]);
    while let count @ 1.. = file.read(&mut chunk)? {
        hash.update(&chunk[..count]);
    }
    Ok(())
}

fn cache() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("ggml-rs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_outlast_a_damaged_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("hosts/record.txt");
        let record = Record(Some(path.clone()));
        let entries = [(1, true), (u64::MAX, false)].map(|(kind, agrees)| Entry {
            kind: Kind(kind),
            op: "ROPE".into(),
            agrees,
        });
        record.add(&entries[0]);
        File::options().append(true).open(path).unwrap().write_all(b"agrees 00\xff\n").unwrap();
        record.add(&entries[1]);
        assert_eq!(record.read(), entries);
    }
}
