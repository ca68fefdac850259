//! The format of the files that archfit and its stand-in for nvcc exchange: `name=value` fields, each
//! ended by a NUL, which no argument or path can hold.

pub(super) fn field(name: &str, value: &str) -> String {
    format!("{name}={value}\0")
}

pub(super) fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split('\0').filter_map(|field| field.split_once('='))
}
