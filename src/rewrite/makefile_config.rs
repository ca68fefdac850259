//! Caffe's Makefile.config: `CUDA_ARCH` and `CUDA_DIR`.

use std::path::{Path, PathBuf};

use super::make_syntax::{self as make, Assignment, Operator};
use super::{Rewrite, makefile};
use crate::arch::{Arch, Code};
use crate::edit::Edit;
use crate::error::{Error, ErrorKind, Result};
use crate::flags::read::NvccFlags;
use crate::host::text::{Splice, Text};
use crate::host::{env, files};
use crate::resolve::Plan;
use crate::toolkit::Toolkit;
use crate::words;

pub(super) const NAME: &str = "Makefile.config";
pub(super) const EXAMPLE: &str = "Makefile.config.example";
pub(crate) const ARCH: &str = "CUDA_ARCH";
pub(crate) const DIR: &str = "CUDA_DIR";

pub(crate) struct MakefileConfig {
    path: PathBuf,
    text: Text,
    /// False where the text is the example's, and the file is yet to be made.
    exists: bool,
}

/// One assignment to `CUDA_ARCH`.
struct ArchList<'a> {
    assignment: Assignment<'a>,
    flags: NvccFlags<'a>,
}

impl MakefileConfig {
    pub(super) fn read(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            text: Text::read(path)?,
            exists: true,
        })
    }

    pub(super) fn from_example(example: &Path) -> Result<Self> {
        Ok(Self {
            path: example.with_file_name(NAME),
            text: Text::read(example)?,
            exists: false,
        })
    }

    pub(super) fn exists(&self) -> bool {
        self.exists
    }

    pub(super) fn is_recognised(&self) -> bool {
        files::name(&self.path).eq_ignore_ascii_case(NAME) || !self.assignments(ARCH).is_empty()
    }

    fn assignments(&self, name: &str) -> Vec<Assignment<'_>> {
        make::assignments(&self.text.content)
            .into_iter()
            .filter(|assignment| assignment.name == name)
            .collect()
    }

    fn value(&self, assignment: &Assignment<'_>) -> &str {
        &self.text.content[assignment.value.clone()]
    }

    fn folder_in(&self, assignment: &Assignment<'_>) -> Option<PathBuf> {
        let folder = make::expand(&self.text.content, self.value(assignment), &env::text)?;
        Some(self.path.parent()?.join(folder))
    }

    pub(super) fn toolkit_folder(&self) -> Option<PathBuf> {
        self.folder_in(self.assignments(DIR).last()?)
    }

    /// Plans the edit, and returns the plan that the file will then ask for.
    pub(crate) fn rewrite(
        &self,
        plan: &Plan,
        is_detected: bool,
        rewrite: &mut Rewrite,
    ) -> Result<Plan> {
        let lists = self
            .assignments(ARCH)
            .into_iter()
            .map(|assignment| self.arch_list(assignment, plan))
            .collect::<Result<Vec<_>>>()?;
        let listed: Vec<Code> = lists
            .iter()
            .flat_map(|list| &list.flags.codes)
            .copied()
            .collect();
        let wanted = rewrite.wanted(plan, is_detected, &listed, &self.path);
        let mut text = self
            .text
            .spliced(self.arch_splices(&lists, &listed, &wanted));
        // A toolkit's path belongs to this machine, so it goes into no file that is under version control.
        let is_site_file = files::name(&self.path).eq_ignore_ascii_case(NAME);
        let takes_toolkit = is_site_file
            && self
                .path
                .parent()
                .is_some_and(|folder| makefile::may_use(folder, DIR));
        if let Some(toolkit) = plan.toolkit.as_ref().filter(|_| takes_toolkit) {
            let with_arch = Self {
                text,
                path: self.path.clone(),
                exists: true,
            };
            text = with_arch.text.spliced(with_arch.toolkit_splices(toolkit)?);
        }
        rewrite.edits.extend(Edit::of_text(
            &self.path,
            self.exists.then_some(&self.text),
            &text,
        ));

        let file = self.path.display();
        if self.text.is_utf16() {
            rewrite.warnings.push(format!(
                "make cannot read `{file}` until it is saved as UTF-8"
            ));
        }
        if self
            .assignments("CPU_ONLY")
            .last()
            .is_some_and(|last| last.condition.is_none() && self.value(last) == "1")
        {
            rewrite.obstacles.push(format!(
                "`{file}` sets CPU_ONLY, so no GPU code is built: remove that line"
            ));
        }
        if lists
            .iter()
            .any(|list| list.assignment.operator == Operator::Default)
            && env::text(ARCH).is_some()
        {
            rewrite.warnings.push(format!(
                "{ARCH} in your environment overrides the `?=` in `{file}`"
            ));
        }
        Ok(wanted)
    }

    /// Reads an assignment, looking through the variables in it.
    fn arch_list<'a>(
        &'a self,
        mut assignment: Assignment<'a>,
        plan: &Plan,
    ) -> Result<ArchList<'a>> {
        let line = self.text.line_at(assignment.lines.start);
        let unsure = || {
            let message = format!(
                "{}:{line}: cannot tell which GPUs this {ARCH} lists, so nothing was changed",
                self.path.display()
            );
            Error::new(
                ErrorKind::UnsafeEdit,
                message,
                format!("set it by hand: {ARCH} := {}", plan.gencode().join(" ")),
            )
        };
        if assignment.operator == Operator::Opaque {
            return Err(unsure());
        }
        let mut flags = NvccFlags::read(make::words(self.value(&assignment)));
        // `CUDA_ARCH = sm_35` is pasted into a flag elsewhere, where a list of flags would break it.
        let is_bare = |word: &str| {
            word == "native"
                || word
                    .split([',', ';'])
                    .any(|part| Code::parse(part).is_some() || Arch::parse(part).is_some())
        };
        let first = make::expand(
            &self.text.content,
            flags.others.first().unwrap_or(&""),
            &|_| None,
        )
        .unwrap_or_default();
        if make::words(&first)
            .first()
            .is_some_and(|word| is_bare(word.trim_matches('"')))
        {
            let message = format!(
                "{}:{line}: this {ARCH} is a bare architecture, not a list of nvcc flags, so nothing was changed",
                self.path.display()
            );
            return Err(Error::new(
                ErrorKind::UnsafeEdit,
                message,
                format!(
                    "write {} there by hand, spelled as the old value is",
                    words::list(&plan.sass)
                ),
            ));
        }
        for word in std::mem::take(&mut flags.others) {
            if word
                .strip_prefix('$')
                .is_some_and(|name| name.trim_matches(['(', ')', '{', '}']) == ARCH)
            {
                assignment.operator = Operator::Append;
                flags.others.push(word);
                continue;
            }
            let expanded = make::expand(&self.text.content, word, &|_| Some(String::new()))
                .ok_or_else(unsure)?;
            match NvccFlags::read(make::words(&expanded)) {
                inner if !inner.has_architectures() => flags.others.push(word),
                inner if inner.others.is_empty() => {
                    flags.codes.extend(inner.codes);
                    flags.is_vague |= inner.is_vague;
                }
                _ => return Err(unsure()),
            }
        }
        Ok(ArchList { assignment, flags })
    }

    /// Every assignment that sets the variable gets the flags and every `+=` loses its own, so the
    /// result is right whichever branches make takes.
    fn arch_splices(&self, lists: &[ArchList<'_>], listed: &[Code], plan: &Plan) -> Vec<Splice> {
        let is_append = |list: &ArchList<'_>| list.assignment.operator == Operator::Append;
        let is_one_list = lists
            .iter()
            .all(|list| list.assignment.condition.is_none() && !list.flags.is_vague)
            && lists.iter().skip(1).all(is_append);
        if is_one_list && plan.is_listed_as(listed) {
            return Vec::new();
        }
        let starts_with_append = lists.iter().all(is_append)
            && lists
                .first()
                .is_some_and(|first| first.assignment.condition.is_none());
        let (mut splices, mut is_always_set) = (Vec::new(), false);
        for (position, list) in lists.iter().enumerate() {
            let carries = !is_append(list) || (starts_with_append && position == 0);
            is_always_set |= carries && list.assignment.condition.is_none();
            let is_right = if carries {
                !list.flags.is_vague && plan.is_listed_as(&list.flags.codes)
            } else {
                !list.flags.has_architectures()
            };
            if !is_right {
                splices.push(
                    self.replace_flags(list, if carries { plan.gencode() } else { Vec::new() }),
                );
            }
        }
        if !is_always_set {
            splices.push(self.add(
                lists.first().map(|first| &first.assignment),
                ARCH,
                &plan.gencode().join(" "),
            ));
        }
        splices
    }

    fn replace_flags(
        &self,
        ArchList { assignment, flags }: &ArchList<'_>,
        mut parts: Vec<String>,
    ) -> Splice {
        let content = &self.text.content;
        // A comment that is only switched-off flags belongs to the old list.
        let is_dead_flags = |comment: &std::ops::Range<usize>| {
            let uncommented = content[comment.clone()].replace('#', " ");
            let inner = NvccFlags::read(make::words(&uncommented));
            inner.has_architectures() && inner.others.is_empty()
        };
        let dead_comment = assignment.comment.clone().filter(is_dead_flags);
        parts.extend(Some(flags.others.join(" ")).filter(|others| !others.is_empty()));
        if parts.is_empty() && assignment.comment == dead_comment {
            return (assignment.lines.clone(), String::new());
        }
        let range = assignment.value.start
            ..dead_comment.map_or(assignment.value.end, |comment| comment.end);
        let separator = match content[range.clone()].rsplit_once('\n') {
            Some((_, last)) => format!(
                " \\{}{}",
                self.text.newline(),
                &last[..last.len() - last.trim_start().len()]
            ),
            None => " ".to_owned(),
        };
        let gap = if range.is_empty() { " " } else { "" };
        (range, format!("{gap}{}", parts.join(&separator)))
    }

    /// A new assignment that always holds: ahead of `first`'s conditional, or at the end.
    fn add(&self, first: Option<&Assignment<'_>>, name: &str, value: &str) -> Splice {
        let newline = self.text.newline();
        match first.map(|first| first.condition.unwrap_or(first.lines.start)) {
            Some(start) => (start..start, format!("{name} := {value}{newline}")),
            None if make::is_escaped(self.text.content.trim_end_matches(['\r', '\n'])) => self
                .text
                .append_line(&format!("{newline}{name} := {value}")),
            None => self.text.append_line(&format!("{name} := {value}")),
        }
    }

    fn toolkit_splices(&self, toolkit: &Toolkit) -> Result<Vec<Splice>> {
        let assignments = self.assignments(DIR);
        if self
            .toolkit_folder()
            .is_some_and(|folder| toolkit.is_at(&folder))
        {
            return Ok(Vec::new());
        }
        // Makefiles put $(CUDA_DIR) into shell commands unquoted.
        let is_plain = |path: &&str| {
            path.chars()
                .all(|c| c.is_alphanumeric() || "/._-+@~".contains(c))
        };
        let path = toolkit.path.to_str().filter(is_plain).ok_or_else(|| {
            let message = format!(
                "make cannot use `{}` as {DIR}: the path has a space or another special character",
                toolkit.path.display()
            );
            Error::new(
                ErrorKind::UnsafeEdit,
                message,
                "link the toolkit to a plain path, and pass that with `--cuda`",
            )
        })?;
        let replace = |old: &Assignment<'_>| match old.operator {
            Operator::Set | Operator::Default => Some((
                old.value.clone(),
                format!("{}{path}", if old.value.is_empty() { " " } else { "" }),
            )),
            Operator::Append | Operator::Opaque => None,
        };
        Ok(
            match assignments.iter().map(replace).collect::<Option<Vec<_>>>() {
                Some(splices)
                    if assignments
                        .last()
                        .is_some_and(|last| last.condition.is_none()) =>
                {
                    splices
                }
                _ => vec![self.add(None, DIR, path)],
            },
        )
    }
}
