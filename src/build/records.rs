//! Telling the recorded calls of nvcc apart.

use std::collections::BTreeMap;

use crate::nvcc::Record;
use crate::words;

/// What tells a call from one that makes something else.
pub(super) fn key(record: &Record) -> String {
    let call = &record.invocation;
    let paths = call.output().into_iter().chain(call.sources());
    words::join(paths.map(|path| path.display().to_string()), "\n")
}

/// The calls that failed, and that no later call made good.
pub(super) fn failed(records: &[Record]) -> Vec<Record> {
    let mut last = BTreeMap::new();
    for record in records
        .iter()
        .filter(|record| !record.invocation.makes_no_code())
    {
        last.insert(key(record), record);
    }
    let failed = last.into_values().filter(|record| !record.succeeded);
    failed.cloned().collect()
}
