//! Writing the plan into a build folder's CMake cache, and editing whatever would override the cache.

use std::collections::BTreeSet;

use super::dialect::{ARCHITECTURES, Dialect, FLAGS, Family, LEGACY_FLAGS, ValueKind};
use super::variables::{VariableRewriter, replace_selections};
use super::{
    CmakeProject, commands, compiler, flags, installed_version, openpose, presets, switches,
};
use crate::arch::Code;
use crate::diagnostic::FindingKind;
use crate::error::Result;
use crate::flags::List;
use crate::nvcc::{Output, options};
use crate::resolve::Plan;
use crate::rewrite::changes::Rewrite;
use crate::rewrite::options_file;
use crate::words;

impl CmakeProject {
    pub(in crate::rewrite) fn rewrite(&self, rewrite: &mut Rewrite) -> Result<()> {
        let (cache, scripts, dialect) = (&self.cache, &self.scripts, &self.dialect);
        let is_windows = cfg!(windows) || cache.is_from_windows();
        let version = cache
            .version()
            .or_else(|| (dialect.has_language && !self.is_foreign()).then(installed_version)?);
        let listed =
            |(name, value): (&str, ValueKind)| value.codes(cache.get(name).unwrap_or_default());
        let listed: Vec<Code> = dialect
            .variables(&rewrite.plan, None, is_windows)
            .into_iter()
            .flat_map(listed)
            .collect();
        let wanted = rewrite.wanted(&listed, &cache.source);
        let mut variables = dialect.variables(&wanted, version, is_windows);

        flags::rewrite(scripts, cache, dialect, rewrite);
        if !rewrite.tools.is_building() {
            commands::fill(scripts, rewrite);
            commands::check_ptx(scripts, rewrite);
            self.warn_if_moved(rewrite);
        }
        self.rewrite_options_files(rewrite)?;
        if dialect.family == Family::Plain && !replace_selections(scripts, rewrite) {
            let selections = VariableRewriter::of_selections(scripts, cache);
            let own = selections.rewrite(rewrite)?.into_iter();
            variables.extend(own.map(|name| (name, ValueKind::List(List::Torch))));
        }
        for index in 0..variables.len() {
            match variables[index] {
                (name, ValueKind::Flags { has_plan: true }) => {
                    flags::complete(scripts, name, rewrite)
                }
                (_, ValueKind::Flags { .. }) => {}
                (name, mut value) => {
                    // CMake before 3.18 ignores the list, so the scripts can have the one that later releases need.
                    if name == ARCHITECTURES && version.is_some_and(|it| it < (3, 18, 0)) {
                        value = ValueKind::List(List::Cmake);
                    }
                    let own = VariableRewriter::of_variable(scripts, cache, name, value)
                        .rewrite(rewrite)?;
                    variables.extend(own.into_iter().map(|name| (name, value)));
                }
            }
        }
        // These are the flags of single configurations, such as `CMAKE_CUDA_FLAGS_DEBUG`.
        for name in cache.entries.iter().map(|entry| entry.name.as_str()) {
            let rest = name.strip_prefix(FLAGS).or(name.strip_prefix(LEGACY_FLAGS));
            if rest.is_some_and(|rest| rest.starts_with('_') && !rest.contains('-')) {
                variables.push((name, ValueKind::Flags { has_plan: false }));
            }
        }
        for &(name, value) in &variables {
            let old = cache.get(name);
            let new = value.spell(name, old, &wanted)?;
            let is_void = matches!(value, ValueKind::Flags { has_plan: false })
                && old.unwrap_or_default() == new;
            let is_open = name == ARCHITECTURES
                && rewrite.is_detected
                && old.is_some_and(|old| serves_this_machine(old, &wanted));
            if !is_void && !is_open {
                cache.set(name, "STRING", &new, rewrite);
            }
        }
        if let Some(sources) = &self.sources {
            presets::rewrite(sources, cache, &variables, rewrite)?;
        }
        self.point_at_own_settings(&variables, rewrite);
        rewrite.may_override("-D on cmake's command line, or deleting the build folder".to_owned());
        switches::rewrite(cache, scripts, dialect, rewrite);
        if !self.is_foreign() {
            compiler::rewrite(cache, scripts, dialect, rewrite)?;
        }
        self.check_bundled(is_windows, rewrite)
    }

    fn warn_if_moved(&self, rewrite: &mut Rewrite) {
        if let Some(origin) = self
            .moved_from()
            .filter(|_| self.sources.is_some() && !self.is_foreign())
        {
            let (file, origin) = (
                rewrite.shown(&self.cache.source.path),
                words::excerpt(origin),
            );
            let summary = format!(
                "`{file}` was made in `{origin}`, and CMake uses it only there; to build here, delete it and run this again"
            );
            rewrite.warn(FindingKind::ProjectSetting, summary);
        }
    }

    fn rewrite_options_files(&self, rewrite: &mut Rewrite) -> Result<()> {
        for call in self.scripts.calls() {
            let texts = call.texts().map(|text| text.trim_start_matches("SHELL:"));
            let words: Vec<_> = texts.flat_map(str::split_whitespace).collect();
            for name in options::options_files(&words) {
                let (variable, rest) = name.split_once("}/").unwrap_or(("", name));
                let own = call.source().folder();
                let folder = if variable.contains("CURRENT") {
                    own
                } else {
                    self.source_folder().unwrap_or(own)
                };
                let output = Output::of(words.iter().copied());
                options_file::rewrite(&folder.join(rest), output, rewrite)?;
            }
        }
        Ok(())
    }

    /// Gives the cache an entry, unless it has one of that name.
    pub(in crate::rewrite) fn set_default(&self, name: &str, value: &str, rewrite: &mut Rewrite) {
        if !self.cache.has(name) {
            self.cache.set(name, "STRING", value, rewrite);
        }
    }

    /// If a list could not be edited, tells the user about the project's own options for GPUs, which often do the job.
    fn point_at_own_settings(&self, set: &[(&str, ValueKind)], rewrite: &mut Rewrite) {
        let is_for_gpus = |name: &str| {
            ["CUDA_ARCH", "GPU_ARCH", "COMPUTE", "GENCODE"]
                .iter()
                .any(|part| name.contains(part))
                || name.ends_with("SM") && name.len() < 4
        };
        let declared = self.scripts.calls().filter_map(|call| match call.name() {
            "option" => call.first(),
            _ => Some(call.assignment().filter(|set| set.is_cached)?.name),
        });
        let own: BTreeSet<_> = declared
            .filter(|name| is_for_gpus(name) && set.iter().all(|(other, _)| other != name))
            .collect();
        if rewrite.has_obstacles() && !own.is_empty() {
            let numbers = words::join(rewrite.plan.sass.iter().map(|code| code.arch), ";");
            rewrite.warn(FindingKind::ProjectSetting, format!("the project has its own setting for GPUs, {}: giving it `{numbers}` with cmake's -D may do", words::list(own)));
        }
    }

    fn check_bundled(&self, is_windows: bool, rewrite: &mut Rewrite) -> Result<()> {
        if let Some(torch) = self.torch() {
            torch.check(rewrite);
        }
        if self.dialect.family != Family::OpenPose {
            return Ok(());
        }
        openpose::check_prebuilt(&self.cache, self.source_folder(), is_windows, rewrite);
        // OpenPose passes its architecture lists on to its bundled Caffe, but not its toolkit.
        if let Some(path) = openpose::inner_cache(self.build_folder()) {
            let dialect = Dialect {
                family: Family::Caffe,
                has_language: false,
                is_legacy: true,
            };
            return Self::without_scripts(&path, None, dialect)?.rewrite(rewrite);
        }
        let is_told = is_windows || rewrite.tools.is_building();
        if !is_told && let Some(toolkit) = &rewrite.plan.toolkit {
            let variable = ("CUDA_BIN_PATH".into(), toolkit.path.display().to_string());
            rewrite.notes.environment.push(variable);
        }
        Ok(())
    }
}

/// Whether `value` is a keyword such as `native` that lets nvcc choose, and so already covers the detected GPUs.
fn serves_this_machine(value: &str, plan: &Plan) -> bool {
    let table = plan.architectures();
    let is_tegra = plan.gpus.iter().any(|gpu| table.is_tegra(gpu.cc));
    matches!(value, "all" | "native") || value == "all-major" && !is_tegra
}
