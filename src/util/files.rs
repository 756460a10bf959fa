//! Reading the text files that people write.

use std::{io::Read, path::Path};

/// For configuration, scenario, prompt and corpus files.
const MAX_FILE_BYTES: u64 = 8 << 20;

/// A text file that a person wrote, however their editor saved it.
pub fn read_text(path: &Path) -> Result<String, String> {
    read_text_up_to(path, MAX_FILE_BYTES)
}

pub fn read_text_up_to(path: &Path, limit: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read {}: {error}", path.display()))? {
        size if size as u64 > limit => {
            Err(format!("{} is larger than the limit of {} MiB", path.display(), limit >> 20))
        }
        _ => decode_file(&bytes).map_err(|cause| format!("{}: {cause}", path.display())),
    }
}

/// A file's bytes as text with `\n` line ends, however an editor saved it.
pub fn decode_file(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = body.as_chunks::<2>();
        let text = String::from_utf16(&pairs.iter().map(|pair| unit(*pair)).collect::<Vec<_>>());
        text.ok()
            .filter(|_| rest.is_empty())
            .ok_or("it is damaged UTF-16; save it as UTF-8".to_owned())
    };
    let text = match bytes {
        [0xff, 0xfe, body @ ..] => utf16(body, u16::from_le_bytes)?,
        [0xfe, 0xff, body @ ..] => utf16(body, u16::from_be_bytes)?,
        [first, 0, ..] if *first != 0 => utf16(bytes, u16::from_le_bytes)?,
        [0, second, ..] if *second != 0 => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line =
                bytes[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_the_same_however_saved() {
        let wide =
            |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect();
        let saved: [Vec<u8>; 6] = [
            "a é\nb\n".into(),
            "\u{feff}a é\r\nb\r\n".into(),
            "a é\rb\r".into(),
            wide(u16::to_le_bytes, "\u{feff}a é\r\nb\r\n"),
            wide(u16::to_be_bytes, "\u{feff}a é\nb\n"),
            wide(u16::to_le_bytes, "a é\nb\n"),
        ];
        for bytes in saved {
            assert_eq!(decode_file(&bytes).unwrap(), "a é\nb\n");
        }
        assert!(decode_file(b"a\ncaf\xe9").unwrap_err().contains("line 2"));
    }
}
