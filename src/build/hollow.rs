//! Kernels that were compiled to nothing, for a GPU that the project never asked for.
//!
//! A kernel is suspect if its code is small and its source tests `__CUDA_ARCH__`. Only then is its file
//! compiled once more, to PTX, which shows what the kernel does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;

use super::effects::{self, Effect};
use super::pipeline::Pipeline;
use super::runner::Stop;
use crate::arch::{Arch, Support};
use crate::binary::{BinaryFile, Inventory, Kernel, symbol};
use crate::bounds::Guards;
use crate::catalog::Gpu;
use crate::error::Error;
use crate::host::{files, text::Text};
use crate::nvcc::{Invocation, Record};
use crate::words;

/// A body that only traps or prints a message stays well below this.
const MOST_CODE_BYTES: u64 = 2048;

/// A kernel whose body a test of `__CUDA_ARCH__` has removed for one of the GPUs.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HollowKernel {
    /// Its name with its namespaces, as an exception takes it.
    pub name: String,
    /// The GPU on which it does nothing.
    pub gpu: Gpu,
    /// Whether it stops the program there, and does not just return.
    pub traps: bool,
    /// The file that has the test, from the project's folder.
    #[serde(serialize_with = "words::lossy_path")]
    pub path: PathBuf,
    /// The test's line, from 1.
    pub line: usize,
    /// Whether an exception in `archfit.toml` accepts it.
    pub is_accepted: bool,
}

struct Suspect<'a> {
    file: &'a BinaryFile,
    kernel: &'a Kernel,
    gpu: &'a Gpu,
}

impl Pipeline<'_> {
    pub(super) fn hollow_kernels(
        &mut self,
        inventory: &Inventory,
    ) -> Result<Vec<HollowKernel>, Stop> {
        let (gpus, records) = (self.report.plan.gpus.clone(), self.products.calls());
        let mut suspects = BTreeMap::<_, Vec<_>>::new();
        for suspect in self.small_kernels(inventory, &gpus) {
            let name = symbol::path(&suspect.kernel.symbol)
                .pop()
                .unwrap_or_default();
            suspects.entry(name).or_default().push(suspect);
        }
        let (mut found, mut texts) = (Vec::new(), HashMap::new());
        let sources = records.iter().flat_map(|record| {
            record
                .invocation
                .cuda_sources()
                .into_iter()
                .map(move |it| (record, it))
        });
        for (record, source) in sources.filter(|_| !suspects.is_empty()) {
            let paths = self.with_headers(&source, &record.invocation, &mut texts);
            let unit: Vec<&Text> = paths.iter().map(|path| &texts[path]).collect();
            if !unit.iter().any(|text| text.content.contains("__CUDA_ARCH")) {
                continue;
            }
            let guards = Guards::new(unit.iter().map(|text| text.content.as_str()));
            let mut compiled = BTreeMap::new();
            for (name, suspects) in &suspects {
                let Some((file, offset)) = guards.of(name) else {
                    continue;
                };
                for Suspect {
                    file: binary,
                    kernel,
                    gpu,
                } in suspects
                {
                    let arch = kernel.arch.arch;
                    let asked = self.own_numbers(record);
                    if asked.contains(&gpu.cc)
                        || asked.contains(&arch.sm)
                        || !record.built.linked().contains(&kernel.arch)
                    {
                        continue;
                    }
                    if let std::collections::btree_map::Entry::Vacant(entry) = compiled.entry(arch)
                    {
                        entry.insert(effects::of_kernels(&self.ptx_of(record, &source, arch)?));
                    }
                    let Some(&effect @ (Effect::None | Effect::Trap)) =
                        compiled[&arch].get(&symbol::demangle(&kernel.symbol))
                    else {
                        continue;
                    };
                    let hollow = HollowKernel {
                        name: symbol::path(&kernel.symbol).join("::"),
                        gpu: (*gpu).clone(),
                        traps: effect == Effect::Trap,
                        path: self.shown(&paths[file]),
                        line: unit[file].line_at(offset),
                        is_accepted: self.policy.excepts(binary, &kernel.symbol, gpu),
                    };
                    found.extend((!found.contains(&hollow)).then_some(hollow));
                }
            }
        }
        Ok(found)
    }

    /// Of each kernel, the SASS that each GPU loads, where that is small.
    fn small_kernels<'a>(&self, inventory: &'a Inventory, gpus: &'a [Gpu]) -> Vec<Suspect<'a>> {
        let mut suspects = Vec::new();
        for (file, gpu) in inventory
            .files
            .iter()
            .flat_map(|file| gpus.iter().map(move |gpu| (file, gpu)))
        {
            let support = |kernel: &Kernel| {
                self.report
                    .plan
                    .architectures()
                    .support(kernel.arch, gpu.cc)
            };
            let mut loaded = BTreeMap::<_, &Kernel>::new();
            for kernel in file
                .kernels()
                .filter(|kernel| matches!(support(kernel), Support::Native(_)))
            {
                let best = loaded.entry(&kernel.symbol).or_insert(kernel);
                if support(kernel) > support(best) {
                    *best = kernel;
                }
            }
            let small = loaded
                .into_values()
                .filter(|kernel| kernel.code_bytes <= MOST_CODE_BYTES);
            suspects.extend(small.map(|kernel| Suspect { file, kernel, gpu }));
        }
        suspects
    }

    /// `source` and the headers that it includes, apart from the toolkit's and the system's. `texts` gets
    /// their content.
    fn with_headers(
        &self,
        source: &Path,
        call: &Invocation,
        texts: &mut HashMap<PathBuf, Text>,
    ) -> Vec<PathBuf> {
        let toolkit = files::real(&self.toolkit.path);
        let folders = call.include_folders();
        let (mut pending, mut seen, mut found) =
            (vec![files::real(source)], BTreeSet::new(), Vec::new());
        while let Some(path) = pending.pop() {
            let is_installed =
                path.starts_with(&toolkit) || path.iter().any(|part| part == "site-packages");
            if is_installed && !path.starts_with(self.root) || !seen.insert(path.clone()) {
                continue;
            }
            if !texts.contains_key(&path) {
                let Ok(text) = Text::read(&path) else {
                    continue;
                };
                texts.insert(path.clone(), text);
            }
            for name in texts[&path]
                .content
                .lines()
                .filter_map(super::sources::included)
            {
                let mut places = path
                    .parent()
                    .into_iter()
                    .chain(folders.iter().map(PathBuf::as_path))
                    .map(|folder| folder.join(name));
                pending.extend(
                    places
                        .find(|place| place.is_file())
                        .map(|place| files::real(&place)),
                );
            }
            found.push(path);
        }
        found
    }

    fn ptx_of(&mut self, record: &Record, source: &Path, arch: Arch) -> Result<String, Stop> {
        let shown = self.shown(source);
        self.runner.step(&format!(
            "Checking the guarded kernels of {} on sm_{arch}",
            shown.display()
        ))?;
        let failed = |cause| Error::io("create a folder in", &std::env::temp_dir(), cause);
        let scratch = tempfile::tempdir().map_err(failed)?;
        let output = scratch.path().join("kernels.ptx");
        let mut nvcc = Command::new(&self.instructions.nvcc);
        let mut change = self
            .instructions
            .change(&record.invocation, None, |program| {
                program.exists() || which::which(program).is_ok()
            });
        change.extend(Invocation::to_ptx(
            self.report.plan.architectures().virtual_of(arch),
            source,
            &output,
        ));
        record
            .invocation
            .apply(&change, &mut nvcc, &scratch.path().join("options"))
            .map_err(failed)?;
        let context = format!(
            "`{}` could not be checked for empty kernels",
            shown.display()
        );
        self.runner.run(nvcc).map_err(|stop| stop.after(&context))?;
        Ok(
            String::from_utf8_lossy(&files::read_if_present(&output)?.unwrap_or_default())
                .into_owned(),
        )
    }
}
