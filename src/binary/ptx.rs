//! PTX text: its target and its kernels.

use crate::arch::Code;

/// The `.target` of text that starts as PTX does: comments, `.version`, `.target`.
pub(super) fn target(bytes: &[u8]) -> Option<Code> {
    let lines = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let mut directives = lines.filter(|line| !line.is_empty() && !line.starts_with(b"//"));
    directives
        .next()
        .filter(|line| line.starts_with(b".version"))?;
    let name = first_word(directives.next()?.strip_prefix(b".target")?);
    Some(Code::ptx(Code::parse(&name)?.arch))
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
