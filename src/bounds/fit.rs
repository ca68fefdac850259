//! Whether one compiled kernel fits its launches, and what can be done if not.

use super::LaunchStatus;
use super::kernel::{KernelSource, Signature};
use crate::arch::launch::MOST_THREADS;
use crate::binary::Kernel;

/// A kernel, or one instance of a template, as compiled for one GPU.
#[derive(Clone, Copy)]
pub(super) struct Instance<'k> {
    pub kernel: &'k Kernel,
    pub largest_block: u32,
}

pub(super) struct Fit<'s, 'k> {
    pub instance: Instance<'k>,
    /// All that the binary holds under this name.
    pub siblings: &'s [Instance<'k>],
    pub source: &'s KernelSource<'s>,
}

impl Fit<'_, '_> {
    /// `None` where the kernel fits all its launches.
    pub(super) fn classify(&self, at_risk: bool) -> Option<(LaunchStatus, String)> {
        let Instance {
            kernel,
            largest_block,
        } = self.instance;
        let too_large = self
            .source
            .largest_launch()
            .filter(|&size| size > largest_block);
        if let Some(size) = too_large.filter(|&size| size > MOST_THREADS) {
            let status = if self.surely_fails() {
                LaunchStatus::Fails
            } else {
                LaunchStatus::AtRisk
            };
            return Some((
                status,
                format!(
                    "it is launched with {size} threads, and no GPU allows more than {MOST_THREADS}"
                ),
            ));
        }
        let cause = match kernel.max_threads {
            Some(bound) if bound == largest_block => format!("its bound allows {bound} threads"),
            _ => format!(
                "{} registers allow {largest_block} threads on {}",
                kernel.registers, kernel.arch
            ),
        };
        // Whoever wrote a bound knew the launches.
        let may_not_fit = self.source.has_unknown_launch
            && kernel.max_threads.is_none()
            && largest_block < MOST_THREADS;
        let reason = match too_large {
            Some(size) => format!("{cause}, and it is launched with {size}"),
            None if may_not_fit => format!("{cause}, and its block size is unknown"),
            None => return None,
        };
        Some(match self.obstacle() {
            None if too_large.is_some() || at_risk => (LaunchStatus::Bounded, reason),
            None => (
                LaunchStatus::AtRisk,
                format!("{reason}; `--at-risk` bounds it"),
            ),
            Some(obstacle) if self.surely_fails() => {
                (LaunchStatus::Fails, format!("{reason}; {obstacle}"))
            }
            Some(obstacle) => (LaunchStatus::AtRisk, format!("{reason}; {obstacle}")),
        })
    }

    /// The definitions that a bound can go on. A declaration's limit holds for them all.
    pub(super) fn open_definitions(&self) -> Vec<&Signature<'_>> {
        let mut declarations = self
            .source
            .signatures
            .iter()
            .filter(|signature| !signature.has_body);
        let is_limited = self.instance.kernel.max_threads.is_some()
            || declarations.any(|declaration| declaration.limit.is_some());
        self.source
            .definitions()
            .filter(|definition| !is_limited && definition.limit.is_none())
            .collect()
    }

    fn obstacle(&self) -> Option<String> {
        if !self.open_definitions().is_empty() {
            return None;
        }
        let limit = self
            .source
            .signatures
            .iter()
            .find_map(|signature| signature.limit);
        Some(match (limit, self.instance.kernel.max_threads) {
            (_, Some(_)) => "change the bound or the launch".to_owned(),
            (Some(limit), None) => {
                format!("its source has `{limit}`: rebuild if that is new, or else change it")
            }
            (None, None) => "its definition was not found: bound it by hand".to_owned(),
        })
    }

    /// A needless bound costs only speed, but failing a check takes proof: whatever the build's
    /// flags, and whichever instance or overload a launch belongs to.
    fn surely_fails(&self) -> bool {
        let sure_sizes = || {
            self.source
                .launches
                .iter()
                .map(|launch| launch.sure_size().unwrap_or(0))
        };
        let same_arch = self
            .siblings
            .iter()
            .filter(|sibling| sibling.kernel.arch == self.instance.kernel.arch);
        let roomiest = same_arch
            .map(|sibling| sibling.largest_block)
            .max()
            .unwrap_or(MOST_THREADS);
        // With several definitions, a launch may be of one that this binary does not hold.
        let roomiest = if self.source.definitions().count() > 1 {
            MOST_THREADS
        } else {
            roomiest
        };
        let fits_no_instance = sure_sizes().any(|size| size > roomiest);
        let no_launch_fits = !self.source.has_unknown_launch
            && sure_sizes().all(|size| size > self.instance.largest_block);
        !self.source.may_be_another && (fits_no_instance || no_launch_fits)
    }

    /// A bound below a real launch breaks that launch on every GPU, so any doubt means the largest.
    pub(super) fn safe_bound(&self) -> u32 {
        let source = self.source;
        let is_certain = !source.has_unknown_launch
            && !source.is_exposed
            && source.launches.iter().all(|launch| !launch.size.can_change);
        source
            .largest_launch()
            .filter(|_| is_certain)
            .unwrap_or(MOST_THREADS)
    }
}
