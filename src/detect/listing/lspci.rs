//! Reads the output of lspci, also with `-n`, `-nn`, `-mm`, `-k` and `-v`. The manual page lspci(8) describes it.
//!
//! ```text
//! 53:00.0 3D controller: NVIDIA Corporation GH100 [H100 SXM5 80GB] (rev a1)
//! 04:00.0 0302: 10de:102d (rev a1)
//! ```

use super::fleet::{Fleet, Placement};
use super::{Line, after, extent, is_indented, strip};

const GPU_CLASSES: [&str; 5] = ["VGA", "3D", "Display", "0300", "0302"];

/// Returns how many lines it consumed. Every machine has other makers' devices, so those are skipped silently.
pub(super) fn read(lines: &[Line<'_>], fleet: &mut Fleet<'_>) -> Option<usize> {
    let description = description_in(lines[0].text)?;
    let is_gpu = GPU_CLASSES
        .iter()
        .any(|class| strip(description.trim_start_matches('"'), class).is_some());
    // With -mm, the board's maker follows the device.
    let device = match description.split('"').collect::<Vec<_>>()[..] {
        ["", _, _, vendor, _, device, ..] if vendor.len() == 4 => format!("{vendor}:{device}"),
        ["", _, _, vendor, _, device, ..] => {
            format!("{} {device}", vendor.trim_end_matches(" [10de]"))
        }
        _ => description
            .split_once(':')
            .map_or(description, |(_, device)| device)
            .to_owned(),
    };
    let device = device.split(" (prog-if").next().unwrap_or_default();
    fleet.begin();
    if is_gpu && (after(device, "nvidia").is_some() || after(device, "10de:").is_some()) {
        fleet.add_name(device, Placement::at(lines[0].number));
    }
    Some(extent(lines, |text| {
        is_indented(text) && description_in(text).is_none()
    }))
}

/// What follows a slot such as `01:00.0` or `0000:3b:00.0`.
fn description_in(text: &str) -> Option<&str> {
    let (slot, rest) = text.trim_start().split_once([' ', '\t', ';'])?;
    let (address, function) = slot.rsplit_once('.')?;
    let is_hex = |part: &str| part.len() >= 2 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_slot = function.len() == 1 && address.contains(':') && address.split(':').all(is_hex);
    (is_slot && rest.contains([':', '"'])).then(|| rest.trim())
}
