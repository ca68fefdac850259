//! NVIDIA's wheels in a repair: those that a package needs for a CUDA major, and those of a later major that must go.

use super::Planner;
use crate::agreement::Installed;
use crate::binary::Installer;
use crate::published::KnownPackages;
use crate::words;

impl Planner<'_, '_> {
    /// The requirements for the libraries of CUDA `major` that the extras of `package` name, and that are not there.
    /// It may open one of them while it runs, as ONNX Runtime does cuDNN.
    pub(super) fn wheels_of_extras(&self, package: &Installed<'_>, major: u32) -> Vec<String> {
        let known = KnownPackages::builtin();
        let mut named = Vec::from_iter(self.all.brought_by(package, true));
        named.sort();
        let wheels = named.iter().filter_map(|it| known.wheel_for(it, major));
        wheels
            .filter_map(|it| self.requirement_if_absent(it))
            .collect()
    }

    /// The requirement for a release of `wheel` that serves the fleet, unless the wheel is installed.
    fn requirement_if_absent(&self, wheel: String) -> Option<String> {
        let ceiling = KnownPackages::builtin().ceiling(&wheel, self.fleet);
        self.all
            .get(&wheel)
            .is_none()
            .then(|| ceiling.unwrap_or(wheel))
    }

    /// The requirements for the libraries that another release of `package` needs, if that must be for an earlier
    /// CUDA major and does not bring them by itself.
    pub(super) fn wheels_for_successor(&self, package: &Installed<'_>) -> Vec<String> {
        let known = KnownPackages::builtin();
        let major = self.fleet.newest_major();
        let Some(major) = major.filter(|it| package.cuda_major() > Some(*it)) else {
            return Vec::new();
        };
        if package.links_torch() || !self.all.brought_by(package, false).is_empty() {
            return Vec::new();
        }
        let linked = package.needed().filter_map(|it| known.runtime(it));
        let mut wheels: Vec<_> = linked
            .filter_map(|it| self.requirement_if_absent(it.package(major)))
            .chain(self.wheels_of_extras(package, major))
            .collect();
        words::keep_first_of_each(&mut wheels);
        wheels
    }

    /// Starts the repair by removing NVIDIA's wheels of a CUDA major that is too new, where a package would still load them.
    pub(super) fn remove_later_major(&mut self) {
        let (all, known) = (self.all, KnownPackages::builtin());
        let Some(last) = self.fleet.newest_major() else {
            return;
        };
        // Other packages find a library by a name that may be the same in both majors, such as `libcurand.so.10`.
        let changes_the_path = self.repair.steps.iter().any(|it| it.sets_library_path);
        let takes_newest = all.packages.iter().any(|it| all.takes_newest_libraries(it));
        if self.repair.steps.is_empty() || !changes_the_path && !takes_newest {
            return;
        }
        let may_go = |wheel: &&Installed<'_>| {
            let is_needed = |user: &&Installed<'_>| {
                let links = |name| wheel.binaries.iter().any(|it| it.answers_to(name));
                !self.repair.mends(user)
                    && (user.needed().any(links)
                        || all.brought_by(user, false).contains(&wheel.key))
            };
            // Wheels such as cuDNN's share their files across majors, and removing one would take the other's.
            let shares_files = (wheel.name_and_major())
                .is_some_and(|(stem, _)| all.get(&format!("{stem}-cu{last}")).is_some());
            wheel.package.installer == Installer::Pip
                && known.major_of_wheel(&wheel.key) > Some(last)
                && words::is_plain_name(&wheel.key)
                && !shares_files
                && !all.users_of(wheel).iter().any(is_needed)
        };
        let mut wheels: Vec<_> = all.packages.iter().filter(may_go).collect();
        wheels.sort_by_key(|it| &it.key);
        if !wheels.is_empty() {
            let keys = wheels.iter().map(|it| it.key.clone());
            self.repair.steps[0].remove.extend(keys.clone());
            self.repair.mended.extend(keys);
            let note = format!("remove NVIDIA's wheels for a later CUDA than {last}");
            self.repair.notes.insert(0, note);
        }
    }
}
