//! Reading the text that a file holds in UTF-16 or in a gzip or zip archive, in bounded memory.

use std::io::{Read, Seek};

use anyhow::{Result, ensure};
use flate2::read::MultiGzDecoder;
use zip::ZipArchive;

const CHUNK_BYTES: u64 = 4 << 20;
/// Longer than any secret, which may span two chunks.
const OVERLAP_BYTES: usize = 32 << 10;
/// Archives in archives are opened to this depth.
const MAX_DEPTH: usize = 8;
/// The most that one file's archives may expand to.
const MAX_EXPANDED_BYTES: u64 = 2 << 30;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// A file's archives exceed [`MAX_DEPTH`] or [`MAX_EXPANDED_BYTES`].
#[derive(Debug, thiserror::Error)]
#[error("it expands to more than {} GiB or {MAX_DEPTH} nested archives", MAX_EXPANDED_BYTES >> 30)]
pub struct ArchiveLimitError;

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

struct Decoder<'a> {
    visit_text: &'a mut dyn FnMut(&[u8]),
    remaining_bytes: u64,
}

/// Calls `visit_text` with overlapping chunks of `source`, as it is and decoded. A damaged archive is read as far as
/// possible. Fails with [`ArchiveLimitError`].
pub fn visit_decoded_text(mut source: impl Read + Seek, mut visit_text: impl FnMut(&[u8])) -> Result<()> {
    Decoder { visit_text: &mut visit_text, remaining_bytes: MAX_EXPANDED_BYTES }.visit_file(&mut source, 0)
}

impl Decoder<'_> {
    fn visit_file(&mut self, source: &mut dyn Source, depth: usize) -> Result<()> {
        let mut header = Vec::new();
        (&mut *source).take(ZIP_MAGIC.len() as u64).read_to_end(&mut header)?;
        source.rewind()?;
        self.visit_chunks(source, encoding_rs::Encoding::for_bom(&header).map(|(encoding, _)| encoding))?;
        source.rewind()?;
        if header.starts_with(GZIP_MAGIC) {
            self.visit_member(&mut MultiGzDecoder::new(source), depth)?;
        } else if header.starts_with(ZIP_MAGIC)
            && let Ok(mut archive) = ZipArchive::new(source)
        {
            for index in 0..archive.len() {
                // An entry that is encrypted, or compressed with a rare method, cannot be opened.
                if let Ok(mut entry) = archive.by_index(index) {
                    self.visit_member(&mut entry, depth)?;
                }
            }
        }
        Ok(())
    }

    fn visit_member(&mut self, member: &mut dyn Read, depth: usize) -> Result<()> {
        ensure!(depth < MAX_DEPTH, ArchiveLimitError);
        let mut content = tempfile::spooled_tempfile(CHUNK_BYTES as usize);
        let copy_result = std::io::copy(&mut member.take(self.remaining_bytes), &mut content);
        // Any other error comes from damaged data.
        if copy_result.as_ref().is_err_and(|error| error.raw_os_error().is_some()) {
            copy_result?;
        }
        self.remaining_bytes -= content.stream_position()?;
        ensure!(self.remaining_bytes > 0, ArchiveLimitError);
        content.rewind()?;
        self.visit_file(&mut content, depth + 1)
    }

    fn visit_chunks(
        &mut self,
        source: &mut dyn Source,
        encoding: Option<&'static encoding_rs::Encoding>,
    ) -> Result<()> {
        let mut chunk = Vec::new();
        while (&mut *source).take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
            (self.visit_text)(&chunk);
            if let Some(encoding) = encoding.filter(|encoding| *encoding != encoding_rs::UTF_8) {
                (self.visit_text)(encoding.decode_without_bom_handling(&chunk).0.as_bytes());
            }
            // This leaves the ASCII characters of UTF-16 and UTF-32, in either byte order and at any offset.
            if memchr::memchr(0, &chunk).is_some() {
                let mut compacted = chunk.clone();
                compacted.retain(|byte| *byte != 0);
                (self.visit_text)(&compacted);
            }
            chunk.drain(..chunk.len().saturating_sub(OVERLAP_BYTES));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use super::*;

    const SECRET: &str = "made-up-1234-made-up-1234";

    fn compress_gzip(content: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(content).unwrap();
        encoder.finish().unwrap()
    }

    fn compress_zip(content: &[u8]) -> Vec<u8> {
        let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
        for (name, content) in [("empty", &[][..]), ("settings", content)] {
            writer.start_file(name, options).unwrap();
            writer.write_all(content).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }

    fn contains_text(content: &[u8], text: &str) -> Result<bool> {
        let mut is_found = false;
        visit_decoded_text(Cursor::new(content), |it| is_found |= memchr::memmem::find(it, text.as_bytes()).is_some())?;
        Ok(is_found)
    }

    #[test]
    fn text_is_found_in_utf16_archives_and_across_chunks() {
        let big_endian = Vec::from_iter(SECRET.encode_utf16().flat_map(u16::to_be_bytes));
        let gzip = compress_gzip(SECRET.as_bytes());
        let cases = [
            [b"x", big_endian.as_slice()].concat(),
            [compress_gzip(b"first member"), gzip.clone()].concat(),
            gzip[..gzip.len() - 4].to_vec(),
            compress_zip(&compress_gzip(&big_endian)),
            [&vec![b'.'; CHUNK_BYTES as usize - 4], SECRET.as_bytes()].concat(),
        ];
        for (index, content) in cases.iter().enumerate() {
            assert!(contains_text(content, SECRET).unwrap(), "case {index}");
        }
        let with_bom = Vec::from_iter("\u{feff}KEY=clé-密码".encode_utf16().flat_map(u16::to_le_bytes));
        assert!(contains_text(&with_bom, "clé-密码").unwrap());
        assert!(!contains_text(b"PK\x03\x04 damaged", SECRET).unwrap());
    }

    #[test]
    fn deeply_nested_archives_are_refused() {
        let content = (0..=MAX_DEPTH).fold(Vec::new(), |content, _| compress_gzip(&content));
        assert!(contains_text(&content, SECRET).unwrap_err().is::<ArchiveLimitError>());
    }
}
