//! Reading the text files that people write.

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

/// For configuration, scenario, prompt and corpus files.
const MAX_FILE_BYTES: u64 = 8 << 20;

/// A text file that a person wrote, however their editor saved it.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_up_to(path, MAX_FILE_BYTES)
}

pub fn read_text_up_to(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    unpacked(path, open(path, limit)?)
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    require_within(path, bytes.len() as u64, limit)?;
    decode(&bytes).with_context(|| path.display().to_string())
}

/// Opens a file, unless its size alone shows that it is over `limit`.
pub fn open(path: &Path, limit: u64) -> Result<File> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    require_within(path, file.metadata().map_or(0, |found| found.len()), limit)?;
    Ok(file)
}

fn require_within(path: &Path, bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit {
        bail!("{} is larger than the limit of {} MiB", path.display(), limit >> 20);
    }
    Ok(())
}

pub fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

/// `source`, unpacked if its name `path` ends in `.gz`.
fn unpacked<'a>(path: &Path, source: impl Read + Send + 'a) -> Box<dyn Read + Send + 'a> {
    if is_gzip(path) { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) }
}

/// `source` as UTF-8, for a file that is too large to hold.
pub fn text_stream(path: &Path, source: impl Read + Send + 'static) -> Box<dyn BufRead + Send> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    Box::new(BufReader::new(
        decoder.utf8_passthru(true).strip_bom(true).build(unpacked(path, source)),
    ))
}

/// A file's bytes as text with `\n` line ends: UTF-8, or whatever its byte order mark says.
fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 with no mark reads as UTF-8 that is full of zeros.
    if is_damaged || text.contains('\0') {
        let line = line_at(&text, text.find(['\u{fffd}', '\0']).unwrap_or(0));
        bail!("line {line} is not {} text; save the file as UTF-8", encoding.name());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The line, from 1, that holds byte `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_the_same_however_saved() {
        let wide =
            |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect();
        let saved: [Vec<u8>; 5] = [
            "a é\nb\n".into(),
            "\u{feff}a é\r\nb\r\n".into(),
            "a é\rb\r".into(),
            wide(u16::to_le_bytes, "\u{feff}a é\r\nb\r\n"),
            wide(u16::to_be_bytes, "\u{feff}a é\nb\n"),
        ];
        for bytes in saved {
            assert_eq!(decode(&bytes).unwrap(), "a é\nb\n");
        }
        assert!(decode(b"a\ncaf\xe9").unwrap_err().to_string().contains("line 2"));
        assert!(decode(b"a\0b\0").unwrap_err().to_string().contains("save the file as UTF-8"));
    }
}
