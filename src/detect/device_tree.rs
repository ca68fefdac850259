//! A Jetson's own GPU. Most have no nvidia-smi, and none names its board there.

use std::path::Path;

use crate::catalog::{Catalog, Gpu};

/// Puts the board's GPU first, in place of what nvidia-smi said of it.
pub(super) fn add_board(catalog: &Catalog, tree: &Path, gpus: &mut Vec<Gpu>) {
    let Ok(compatible) = std::fs::read(tree.join("compatible")) else {
        return;
    };
    let compatible = String::from_utf8_lossy(&compatible);
    let mut socs = compatible
        .split('\0')
        .filter_map(|entry| entry.strip_prefix("nvidia,"));
    if let Some(board) = socs.find_map(|soc| catalog.board(soc)) {
        gpus.retain(|gpu| !catalog.architectures.is_tegra(gpu.cc));
        gpus.insert(
            0,
            Gpu {
                board: Some(board.clone()),
                ..Gpu::new(&board.name, board.cc)
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Sm;

    fn detected(compatible: &str, mut gpus: Vec<Gpu>) -> String {
        let tree = tempfile::tempdir().unwrap();
        std::fs::write(tree.path().join("compatible"), compatible).unwrap();
        add_board(Catalog::builtin(), tree.path(), &mut gpus);
        crate::words::list(gpus)
    }

    #[test]
    fn the_soc_names_the_board() {
        assert_eq!(
            detected("nvidia,quill\0nvidia,tegra186\0", vec![]),
            "Jetson TX2 (sm_62)"
        );
        assert_eq!(detected("nvidia,tegra23x\0", vec![]), "Jetson Orin (sm_87)");
        assert_eq!(
            detected("raspberrypi,5-model-b\0brcm,bcm2712\0", vec![]),
            ""
        );
    }

    #[test]
    fn a_board_seen_twice_counts_once_and_a_card_beside_it_stays() {
        let seen = vec![
            Gpu::new("RTX A6000", Sm::from_number(86)),
            Gpu::new("Orin (nvgpu)", Sm::from_number(87)),
        ];
        let found = detected("nvidia,p3767-0005\0nvidia,tegra234\0", seen);
        assert_eq!(found, "Jetson Orin (sm_87), RTX A6000 (sm_86)");
    }
}
