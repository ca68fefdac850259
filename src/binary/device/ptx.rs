//! PTX text: its target and its kernels.

use crate::arch::Code;
use crate::binary::ImageKind;
use crate::binary::fault::{Fault, Read};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What text is that starts as PTX does: comments, `.version`, `.target`.
pub(in crate::binary) fn start(bytes: &[u8]) -> Option<ImageKind> {
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let (version, rest) = argument(text, ".version")?;
    let (major, minor) = version.split_once('.')?;
    let version = (major.parse().ok()?, minor.parse().ok()?);
    let arch = Code::parse(argument(rest, ".target")?.0)?.arch;
    Some(ImageKind::Ptx(Code::ptx(arch), version))
}

/// As [`start`], for a whole file.
pub(in crate::binary) fn kind(bytes: &[u8]) -> Read<ImageKind> {
    let lines = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let code = lines.filter(|line| !line.starts_with(b".file"));
    let code =
        code.flat_map(|line| &line[..memchr::memmem::find(line, b"//").unwrap_or(line.len())]);
    let depth = |byte: &u8| i64::from(b"{(".contains(byte)) - i64::from(b")}".contains(byte));
    let is_whole = code.map(depth).sum::<i64>() <= 0;
    start(bytes)
        .filter(|_| is_whole)
        .ok_or_else(Fault::cut_short)
}

/// The word after `directive`, which must come next, and all that follows it.
fn argument<'a>(mut text: &'a [u8], directive: &str) -> Option<(&'a str, &'a [u8])> {
    loop {
        text = text.trim_ascii_start();
        let end: &[u8] = match text {
            [b'/', b'/', ..] => b"\n",
            [b'/', b'*', ..] => b"*/",
            _ => break,
        };
        text = &text[memchr::memmem::find(text, end)? + end.len()..];
    }
    let text = text.strip_prefix(directive.as_bytes())?.trim_ascii_start();
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"._".contains(byte);
    let (word, rest) = text.split_at(text.iter().take_while(is_part).count());
    Some((str::from_utf8(word).ok()?, rest))
}

pub(super) fn kernel_names(bytes: &[u8]) -> Vec<String> {
    const DIRECTIVE: &[u8] = b".entry";
    let rests =
        memchr::memmem::find_iter(bytes, DIRECTIVE).map(|start| &bytes[start + DIRECTIVE.len()..]);
    rests
        .filter(|rest| rest.first().is_some_and(u8::is_ascii_whitespace))
        .map(first_word)
        .collect()
}

fn first_word(bytes: &[u8]) -> String {
    let word = bytes
        .trim_ascii_start()
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(byte));
    word.map(|&byte| char::from(byte)).collect()
}
