//! Writing the exception that accepts code which may not be needed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::cases::Case;
use super::file::JudgedFile;
use crate::arch::Code;
use crate::binary::symbol;

/// With more names than this, the exception is for the whole file.
const MOST_KERNELS: usize = 40;

/// The TOML for one `[[exception]]` per file. Values are written as JSON, whose strings and lists are valid TOML.
pub(super) fn text(case: &Case<'_>) -> String {
    let mut files = BTreeMap::<_, (&JudgedFile<'_>, BTreeSet<_>, Option<BTreeSet<_>>)>::new();
    for (gpu, finding) in &case.findings {
        let fresh = (*finding, BTreeSet::new(), Some(BTreeSet::new()));
        let (_, gpus, names) = files.entry(&finding.file.path).or_insert(fresh);
        gpus.insert(Code::sass(gpu.cc).to_string());
        *names = names
            .take()
            .zip(kernels(finding))
            .map(|(known, more)| &known | &more);
    }
    let mut text = String::new();
    for (path, (finding, gpus, kernels)) in files {
        let name = path.rsplit(['/', '\\', '!']).next().unwrap_or(path);
        let mut lines = vec![("path", json!(name))];
        lines.extend((finding.file.package.as_ref()).map(|it| ("package", json!(it.name))));
        lines.extend(
            kernels
                .filter(|it| it.len() <= MOST_KERNELS)
                .map(|it| ("kernel", json!(it))),
        );
        lines.extend([
            ("gpus", json!(gpus)),
            ("reason", json!("not used on these GPUs")),
        ]);
        text += "[[exception]]\n";
        text.extend(
            lines
                .iter()
                .map(|(key, value)| format!("{key} = {value}\n")),
        );
    }
    text.trim_end().to_owned()
}

/// The kernel names in the modules with no code for the GPU, or `None` if the exception must cover the whole file.
fn kernels(finding: &JudgedFile<'_>) -> Option<BTreeSet<String>> {
    let needed = finding.seen.iter().filter(|it| it.is_needed()).count();
    let is_unnamed = finding
        .lacking()
        .any(|it| it.module.kernel_names.is_empty());
    if is_unnamed || finding.lacking().count() == needed {
        return None;
    }
    let symbols = finding.lacking().flat_map(|it| &it.module.kernel_names);
    Some(symbols.map(|it| symbol::path(it).join("::")).collect())
}
