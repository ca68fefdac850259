//! Checking that a binary shows what the build was meant to do.

use crate::binary::{ImageKind, Inventory, symbol};
use crate::bounds::LaunchFinding;
use crate::catalog::Catalog;
use crate::resolve::Plan;

/// Finds the bound in the new binary, and notes its price.
pub(super) fn find_bound(finding: &mut LaunchFinding, inventory: &Inventory) -> Result<(), String> {
    // By name: the symbol of a file-local kernel can change from one compile to the next.
    let name = symbol::demangle(&finding.symbol);
    let same = inventory
        .files
        .iter()
        .flat_map(|file| file.kernels())
        .filter(|kernel| kernel.arch == finding.arch && kernel.name == name);
    let rebuilt = same
        .filter(|kernel| kernel.max_threads >= finding.bound)
        .max_by_key(|kernel| kernel.registers);
    let rebuilt = rebuilt.ok_or_else(|| {
        format!(
            "the rebuilt {} has no bound on {}",
            finding.arch, finding.name
        )
    })?;
    (finding.registers_after, finding.stack_after) = (Some(rebuilt.registers), Some(rebuilt.stack));
    Ok(())
}

/// A warning where the PTX shows that the project called an nvcc of its own.
pub(super) fn other_toolkit(plan: &Plan, inventory: &Inventory) -> Option<String> {
    let (catalog, chosen) = (Catalog::builtin(), plan.cuda?);
    let expected = catalog.release(chosen)?.ptx?;
    let images = inventory.files.iter().flat_map(|file| file.images());
    let found: Vec<_> = images
        .filter_map(|image| match image.kind {
            ImageKind::Ptx(_, version) => Some(version),
            _ => None,
        })
        .collect();
    let first = found
        .first()
        .filter(|_| !found.contains(&(expected.major, expected.minor)))?;
    let used = catalog.toolkit_of_ptx(*first)?;
    Some(format!(
        "the binary was compiled by CUDA {used}, not {chosen}: the project names its own nvcc"
    ))
}
