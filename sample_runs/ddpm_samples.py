"""Sample google/ddpm-cifar10-32 at three step counts, for the image sample runs. Needs diffusers.

python -m sample_runs.ddpm_samples
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = "google/ddpm-cifar10-32"
FOLDER = Path(__file__).parent / "data" / "ddpm"
STEP_COUNTS = (30, 10, 3)
IMAGES = 48


def samples_file(steps: int) -> Path:
    return FOLDER / f"ddim-{steps}-steps.npz"


def sample(steps: int) -> NDArray[np.uint8]:
    """Each step count starts from its own noise, so that the sets are independent."""
    import torch
    from diffusers import DDIMPipeline

    pipeline = DDIMPipeline.from_pretrained(MODEL, use_safetensors=True)
    noise = torch.Generator().manual_seed(steps)
    images = pipeline(batch_size=IMAGES, generator=noise, num_inference_steps=steps, output_type="np").images
    return np.asarray(np.rint(images * 255), dtype=np.uint8)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for count in STEP_COUNTS:
        np.savez_compressed(samples_file(count), images=sample(count))
