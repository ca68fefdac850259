//! Matching product names, whatever their case, spacing and word order.

use super::Product;

const FILLER: [&str; 6] = [
    "nvidia",
    "corporation",
    "gpu",
    "with",
    "design",
    "generation",
];
/// Product lines that people leave out, or add where they do not belong.
const LINES: [&str; 2] = ["geforce", "tesla"];
const SERIES: [&str; 4] = ["gtx", "rtx", "gts", "gt"];
const MOBILE: [&str; 3] = ["laptop", "mobile", "notebook"];
const MOST_SUGGESTIONS: usize = 3;
const LEAST_SIMILARITY: f64 = 0.55;

/// The products that `typed` can mean, best first. Each pass is looser than the one before, and the
/// first that finds anything decides.
pub(super) fn matching<'a>(products: &'a [Product], typed: &str) -> Vec<&'a Product> {
    let named: Vec<_> = products
        .iter()
        .map(|product| (product, words(&product.name)))
        .collect();
    let query = words(typed);
    let model: Vec<_> = query
        .iter()
        .filter(|word| !is_detail(word))
        .cloned()
        .collect();
    if model.is_empty() {
        return Vec::new();
    }
    // A laptop's GTX 960 is the 960M, which is another chip.
    let is_mobile = query.iter().any(|word| MOBILE.contains(&word.as_str()));
    let with_m = |word: &String| {
        if word.ends_with(|c: char| c.is_ascii_digit()) {
            format!("{word}m")
        } else {
            word.clone()
        }
    };
    let mobile_model = is_mobile.then(|| model.iter().map(with_m).collect());

    for query in [Some(query), mobile_model, Some(model)]
        .into_iter()
        .flatten()
    {
        for pass in [is_same_name, is_short_name, is_part_of_name] {
            let mut found: Vec<_> = named
                .iter()
                .filter(|(product, name)| pass(&query, name, product))
                .collect();
            if !found.is_empty() {
                found.sort_by_key(|(product, name)| (name.len(), product.name.len()));
                return found.into_iter().map(|(product, _)| *product).collect();
            }
        }
    }
    Vec::new()
}

fn is_same_name(query: &[String], name: &[String], _: &Product) -> bool {
    query.concat() == name.concat()
}

/// "RTX 3050" and "3050" for "GeForce RTX 3050", though other names hold those words too.
fn is_short_name(query: &[String], name: &[String], _: &Product) -> bool {
    let Some((line, short)) = name.split_first() else {
        return false;
    };
    let is_number = matches!(short, [series, number, ..] if SERIES.contains(&series.as_str()) && starts_with_digit(number));
    LINES.contains(&line.as_str())
        && (query.concat() == short.concat()
            || (is_number && query.concat() == short[1..].concat()))
}

fn is_part_of_name(query: &[String], name: &[String], product: &Product) -> bool {
    let is_chip = |word: &str| {
        product
            .chip
            .split('/')
            .any(|chip| chip.eq_ignore_ascii_case(word))
    };
    // NVIDIA dropped "Tesla" with the A100; people did not.
    let mut telling = query
        .iter()
        .filter(|word| *word != "tesla" || query.len() == 1);
    telling.all(|word| name.contains(word) || is_chip(word))
}

/// Memory, bus and form factor: words that never settle the architecture by themselves.
fn is_detail(word: &str) -> bool {
    is_memory(word)
        || MOBILE.contains(&word)
        || ["pcie", "max", "q"].contains(&word)
        || ["sxm", "hbm", "gddr"]
            .iter()
            .any(|prefix| word.starts_with(prefix))
}

fn is_memory(word: &str) -> bool {
    starts_with_digit(word) && word.ends_with("gb")
}

fn starts_with_digit(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit())
}

/// "GTX1050Ti 4 GB" becomes gtx, 1050, ti, 4gb.
fn words(name: &str) -> Vec<String> {
    let lower = name.to_lowercase();
    let mut words: Vec<String> = Vec::new();
    for mut word in lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty() && !FILLER.contains(word))
    {
        if let Some(number) = words
            .last_mut()
            .filter(|last| last.ends_with(|c: char| c.is_ascii_digit()))
            && matches!(word, "gb" | "m" | "mx")
        {
            number.push_str(word);
            continue;
        }
        if let Some(series) = SERIES.iter().find(|series| word.starts_with(**series))
            && word.contains(|c: char| c.is_ascii_digit())
        {
            words.push((*series).to_owned());
            word = &word[series.len()..];
        }
        match ["ti", "super"]
            .iter()
            .find(|tail| starts_with_digit(word) && word.ends_with(**tail))
        {
            Some(tail) => words.extend([
                word[..word.len() - tail.len()].to_owned(),
                (*tail).to_owned(),
            ]),
            None => words.push(word.to_owned()),
        }
    }
    // One card is called just "GeForce GPU"; a bare "GeForce" must not mean it.
    if words == ["geforce"] && lower.contains("gpu") {
        words.push("gpu".to_owned());
    }
    words
}

/// Names to suggest for one that matches nothing.
pub(super) fn nearest<'a>(products: &'a [Product], typed: &str) -> Vec<&'a str> {
    let key = |name: &str| {
        words(name)
            .into_iter()
            .filter(|word| !LINES.contains(&word.as_str()))
            .collect::<String>()
    };
    let query = key(typed);
    let score = |product: &'a Product| {
        (
            strsim::normalized_damerau_levenshtein(&query, &key(&product.name)),
            product.name.as_str(),
        )
    };
    let mut scored: Vec<_> = products
        .iter()
        .map(score)
        .filter(|(score, _)| *score >= LEAST_SIMILARITY)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(a.1)));
    scored.dedup();
    scored
        .into_iter()
        .take(MOST_SUGGESTIONS)
        .map(|(_, name)| name)
        .collect()
}
