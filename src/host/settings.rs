//! Reads TOML files leniently, as people write them by hand.

use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::text::Text;
use crate::error::{Error, ErrorKind, Result};
use crate::words;

const SYNTAX: &str = r#"start a title with `#`, put text and versions such as "550.54.14" in straight quotes, and use commas between items and no semicolons"#;
const LEAST_SIMILARITY: f64 = 0.7;

/// Reads a TOML file. Keys may have any letter case, and a version with one dot needs no quotes.
pub(crate) fn read<T: DeserializeOwned>(path: &Path, help: &str) -> Result<T> {
    let text = Text::read(path)?;
    let refuse = |cause: toml::de::Error, message: &str, help: &str| {
        let line = text.line_at(cause.span().map_or(0, |span| span.start));
        Error::new(
            ErrorKind::InvalidInput,
            format!("{}:{line}: {message}", path.display()),
            help,
        )
    };
    let mut table = DeTable::parse(&text.content).map_err(|cause| {
        let start = cause.span().map_or(0, |span| span.start);
        let line = text
            .content
            .lines()
            .nth(text.line_at(start) - 1)
            .unwrap_or_default();
        let shown = words::excerpt(&line.trim().replace('\u{a0}', "<no-break space>"));
        let message = format!("`{shown}` is not TOML: {}", cause.message());
        refuse(cause, &message, &format!("{SYNTAX}; {help}"))
    })?;
    let read = normalise(table.get_mut()).and_then(|()| T::deserialize(Deserializer::from(table)));
    read.map_err(|cause| {
        let (message, nearest) = explain(cause.message());
        refuse(cause, &message, nearest.as_deref().unwrap_or(help))
    })
}

/// Deserialises one of an enum's values, in any letter case.
pub(crate) fn choice<'de, D: serde::Deserializer<'de>, T: DeserializeOwned>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let word = String::deserialize(input)?.to_lowercase();
    T::deserialize(word.into_deserializer()).map(Some)
}

/// A string, or a number that stands for one: `driver = 550`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text in quotes")]
enum Scalar {
    Text(String),
    Number(u64),
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Text(text) => text,
            Scalar::Number(number) => number.to_string(),
        }
    }
}

pub(crate) fn text<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Ok(Some(Scalar::deserialize(input)?.into()))
}

/// Deserialises a list, or a single value that stands for a list of one.
pub(crate) fn texts<'de, D: serde::Deserializer<'de>, T: From<String>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of texts in quotes")]
    enum Items {
        One(Scalar),
        Many(Vec<Scalar>),
    }
    let items = match Items::deserialize(input)? {
        Items::One(item) => vec![item],
        Items::Many(items) => items,
    };
    Ok(items
        .into_iter()
        .map(|item| String::from(item).into())
        .collect())
}

fn normalise(table: &mut DeTable<'_>) -> Result<(), toml::de::Error> {
    for (key, mut value) in std::mem::take(table) {
        let name = key.get_ref().to_lowercase();
        normalise_value(value.get_mut())?;
        if table
            .insert(Spanned::new(key.span(), name.clone().into()), value)
            .is_some()
        {
            return Err(serde::de::Error::custom(format!(
                "the key `{name}` is given twice"
            )));
        }
    }
    Ok(())
}

fn normalise_value(value: &mut DeValue<'_>) -> Result<(), toml::de::Error> {
    match value {
        // No setting is a fraction, and 12.10 must not become 12.1.
        DeValue::Float(number) => *value = DeValue::String(number.as_str().to_owned().into()),
        DeValue::Table(table) => normalise(table)?,
        DeValue::Array(items) => items
            .iter_mut()
            .try_for_each(|item| normalise_value(item.get_mut()))?,
        _ => {}
    }
    Ok(())
}

/// Rewords serde's "unknown field `x`, expected one of `a`, `b`", and suggests the most similar name.
fn explain(message: &str) -> (String, Option<String>) {
    let kinds = [("unknown field `", "key"), ("unknown variant `", "value")];
    let found = kinds.iter().find_map(|(start, kind)| {
        Some((
            kind,
            message.strip_prefix(start)?.rsplit_once("`, expected ")?,
        ))
    });
    let Some((kind, (typed, expected))) = found else {
        return (message.to_owned(), None);
    };
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let all = format!("the {kind}s are {}", known.join(", "));
    let help = match nearest(typed, &known) {
        Some(nearest) => format!("did you mean `{nearest}`? Here, {all}"),
        None => all,
    };
    (
        format!("unknown {kind} `{}`", words::excerpt(typed)),
        Some(help),
    )
}

fn nearest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let typed = words::excerpt(typed).to_lowercase();
    let scored = known
        .iter()
        .map(|name| (strsim::jaro_winkler(&typed, name), *name));
    let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= LEAST_SIMILARITY).then_some(name)
}
