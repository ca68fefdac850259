//! The binaries of an input: where each lies, whether it may be changed, and its changed copy.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::wheel::Wheel;
use super::{Job, RepackedFile, proof};
use crate::binary::{BinaryFile, Change, Editable, Inventory};
use crate::catalog::Library;
use crate::error::{Error, Result};
use crate::host::{OnProgress, Progress, files};

const LICENCE: &str = "it is NVIDIA's, whose licence forbids changing it";
const SIGNATURE_ENDINGS: [&str; 4] = ["sig", "asc", "p7s", "hmac"];

pub(super) enum Source {
    File,
    Wheel,
    Folder,
}

impl Source {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let metadata = path
            .metadata()
            .map_err(|cause| Error::io("read", path, cause))?;
        Ok(match () {
            () if metadata.is_dir() => Self::Folder,
            () if is_wheel(path) => Self::Wheel,
            () => Self::File,
        })
    }
}

fn is_wheel(path: &Path) -> bool {
    files::has_extension(path, &["whl"])
}

pub(super) struct Binary {
    pub report: RepackedFile,
    /// The binary's file in the input, or that of the wheel which holds it.
    pub on_disk: PathBuf,
    /// Its name in that wheel.
    pub member: Option<String>,
    /// It is `None` for a binary that is only copied.
    pub editable: Option<Editable>,
    /// One for each of the fat binaries of `editable`.
    pub changes: Vec<Change>,
    /// The changed file in the draft, once it is written and proved.
    pub copy: Option<PathBuf>,
}

pub(super) fn list(root: &Path, inventory: &Inventory, draft: &Draft) -> Result<Vec<Binary>> {
    let (mut binaries, mut wheel) = (Vec::new(), None::<Wheel>);
    for file in &inventory.files {
        let on_disk = PathBuf::from(&file.on_disk);
        let inside = file
            .path
            .strip_prefix(&file.on_disk)
            .and_then(|it| it.strip_prefix('!'));
        let member = inside.filter(|_| is_wheel(&on_disk));
        if member.is_some() && wheel.as_ref().is_none_or(|it| it.path != on_disk) {
            wheel = Some(Wheel::open(&on_disk)?);
        }
        let mut in_wheel = wheel.as_mut().zip(member);
        let size = match (&mut in_wheel, inside) {
            (Some((wheel, member)), _) => wheel.size_of(member),
            (None, Some(_)) => None,
            (None, None) => on_disk.metadata().ok().map(|it| it.len()),
        };
        let opened = match (why_not(file, root), in_wheel) {
            (Some(why), _) => Err(why.to_owned()),
            _ if size.is_none() => {
                Err("it is inside an archive, which must be unpacked first".to_owned())
            }
            (None, Some((wheel, _))) if wheel.is_signed() => Err("its wheel is signed".to_owned()),
            (None, Some((wheel, member))) => {
                Editable::open(&wheel.extract(member, draft.new_file())?, &file.path)?
            }
            (None, None) => Editable::open(&on_disk, &file.path)?,
        };
        binaries.push(Binary {
            report: RepackedFile {
                path: file.path.clone(),
                bytes_before: size.unwrap_or(0),
                bytes_after: size.unwrap_or(0),
                bytes_freed: 0,
                method: None,
                added: Vec::new(),
                skipped: opened.as_ref().err().cloned(),
            },
            changes: vec![Change::default(); opened.as_ref().map_or(0, |it| it.fatbins.len())],
            editable: opened.ok(),
            member: member.map(String::from),
            on_disk,
            copy: None,
        });
    }
    Ok(binaries)
}

/// Why a binary must stay as it is, as far as its name and its place tell.
fn why_not(file: &BinaryFile, root: &Path) -> Option<&'static str> {
    let (package, on_disk) = (
        file.package.as_ref().map(|it| it.key()),
        Path::new(&file.on_disk),
    );
    let is_in_nvidias = package
        .as_ref()
        .is_some_and(|it| it.starts_with("nvidia-") || it.starts_with("tensorrt"));
    let has_signature = |ending| Path::new(&format!("{}.{ending}", file.on_disk)).exists();
    if is_in_nvidias
        || Library::of_file(&file.path, package.as_deref()).is_some_and(|row| row.by_nvidia)
    {
        Some(LICENCE)
    } else if file.is_loose || file.is_for_windows {
        Some("only ELF files for x86-64 and aarch64 can be rewritten")
    } else if file.modules.is_empty() && !file.embedded.is_empty() {
        Some("its device code is among its data, where its host code finds it by itself")
    } else if !file.has_device_code() {
        Some("it has no device code")
    } else if SIGNATURE_ENDINGS.into_iter().any(has_signature) {
        Some("a signature lies beside it")
    } else if !files::real(on_disk).starts_with(files::real(root)) {
        Some("it lies outside the folder, behind a link")
    } else {
        None
    }
}

impl Binary {
    /// Lays the changes out. Unless this is a dry run, it then writes the copy and proves it.
    pub(super) fn rewrite(&mut self, job: &Job<'_>, progress: OnProgress<'_>) -> Result<()> {
        let Some(editable) = self.editable.take() else {
            return Ok(());
        };
        if self.changes.iter().all(Change::is_empty) {
            return Ok(());
        }
        let report = &mut self.report;
        let rewritten = match editable.rewritten(&self.changes)? {
            Ok(rewritten) => rewritten,
            Err(why) => {
                (report.skipped, report.added) = (Some(why), Vec::new());
                return Ok(());
            }
        };
        (report.bytes_after, report.bytes_freed, report.method) =
            (rewritten.len(), rewritten.freed, Some(rewritten.method));
        if job.before.is_some() {
            progress(Progress::Step(&format!(
                "Writing {}",
                crate::words::one_line(&report.path)
            )));
            let copy = job.draft.new_file();
            let written = File::create(&copy).and_then(|file| editable.write(&rewritten, file));
            written.map_err(|cause| job.draft.write_error(cause))?;
            proof::compare_images(&editable, &copy, &self.changes, &job.loaders, &report.path)?;
            self.copy = Some(copy);
        }
        Ok(())
    }
}
