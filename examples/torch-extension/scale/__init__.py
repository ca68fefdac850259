"""Importing this registers `torch.ops.scale.scale_`."""

from pathlib import Path

import torch

torch.ops.load_library(str(next(Path(__file__).parent.glob("_C*"))))
