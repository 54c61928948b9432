//! `kubectl kms explain`.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use flate2::read::MultiGzDecoder;
use kms_common::dump::{self, Explanation, MAX_DUMPS, MAX_INPUT_BYTES};

pub fn files(paths: &[PathBuf]) -> anyhow::Result<Explanation> {
    let mut dumps = Vec::new();
    for path in paths {
        let found = dump::parse(&dump::decode(
            &read(path).with_context(|| format!("cannot read {}", path.display()))?,
        ));
        ensure!(!found.is_empty(), "{} holds no thread dump; take one with jstack -l PID", path.display());
        dumps.extend(found);
        ensure!(dumps.len() <= MAX_DUMPS, "that is more than {MAX_DUMPS} dumps; pass fewer files");
    }
    Ok(dump::explain(&dumps))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = if path == Path::new("-") { bounded(io::stdin()) } else { bounded(File::open(path)?) }?;
    if bytes.starts_with(&[0x1f, 0x8b]) { bounded(MultiGzDecoder::new(bytes.as_slice())) } else { Ok(bytes) }
}

pub fn bounded(source: impl Read) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_INPUT_BYTES, "it is larger than {} MiB; split it", MAX_INPUT_BYTES >> 20);
    Ok(bytes)
}
