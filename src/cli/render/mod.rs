//! Reports as text for people.

pub(crate) mod edits;
pub(crate) mod facts;
pub(crate) mod verdicts;

use std::fmt::Display;

use comfy_table::{Table, presets};

/// Aligned columns with no borders.
fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(
        header
            .map(|header| header.map(String::from))
            .into_iter()
            .chain(rows),
    );
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

/// `None` for no items.
fn list<T: Display>(items: impl IntoIterator<Item = T>) -> Option<String> {
    items
        .into_iter()
        .map(|item| item.to_string())
        .reduce(|all, next| format!("{all}, {next}"))
}

/// A name from a binary or an archive, kept to one line so that it cannot pose as a verdict.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
