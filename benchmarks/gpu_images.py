"""The image metrics beside torchmetrics, and feature extraction beside a bare forward pass, on one GPU.

python -m benchmarks.gpu_images [metrics] [extraction] [agreement]

The networks have the published shapes and seeded weights, so nothing is downloaded.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import numpy as np
from PIL import Image

import evalcore as ec
from benchmarks.harness import Measured, heading, measure, show, support_module, target
from benchmarks.images import CLASSES, DIMENSIONS, synthetic_features
from evalcore.models.images import inception
from evalcore.models.loading import require_torch, require_transformers

T = TypeVar("T")

DEVICE = "cuda"
FEATURE_ROWS = 50_000
AGREEMENT_ROWS = 6000
IMAGES = 16_000


def _timed(name: str, call: Callable[[], T], *, repeats: int) -> Measured[T]:
    """Every call here ends with its answer on the CPU, so the GPU has finished."""
    require_torch().accelerator.synchronize()
    show(name, measured := measure(call, repeats=repeats))
    return measured


def _tensors(count: int) -> list[Any]:
    with ThreadPoolExecutor() as pool:
        rows = pool.map(lambda seed: synthetic_features(count, seed=seed), (1, 2))
    return [require_torch().from_numpy(side).to(DEVICE) for side in rows]


def _by_torchmetrics(real: Any, generated: Any) -> float:
    from torchmetrics.image.fid import FrechetInceptionDistance

    network = require_torch().nn.Identity()
    network.num_features = DIMENSIONS
    metric = FrechetInceptionDistance(feature=network).to(DEVICE)
    metric.update(real, real=True)
    metric.update(generated, real=False)
    metric.orig_dtype = require_torch().float64  # or it rounds its answer to float32
    return float(metric.compute())


def metrics() -> None:
    heading(
        f"From two tensors of {FEATURE_ROWS:,} × {DIMENSIONS:,}, with intervals, ladders and fingerprints"
    )
    torch, tensors, labels = require_torch(), _tensors(FEATURE_ROWS), np.arange(FEATURE_ROWS) % CLASSES

    def measured(*names: str, labels: Any = None) -> list[ec.Result]:
        real, generated = (ec.Features(side, labels=labels) for side in tensors)
        return ec.image_metrics(real=real, generated=generated, metrics=names)

    four = partial(measured, "fid", "kid", "prdc", "vendi")
    _timed("FID, KID, prdc and Vendi, as the process's first work", four, repeats=1)
    together = _timed("FID, KID, prdc and Vendi", four, repeats=1)
    ours = _timed("FID", partial(measured, "fid"), repeats=3)
    theirs = _timed("FID by torchmetrics, the value alone", partial(_by_torchmetrics, *tensors), repeats=3)
    _timed("all eight metrics", partial(measured, labels=labels), repeats=1)
    print(f"    FID {ours.value[0].value:.12g} and {theirs.value:.12g}")
    print(f"    {torch.cuda.max_memory_allocated() / 1e9:.1f} GB of the GPU at the peak, inputs included")
    target("times as fast as torchmetrics", theirs.seconds / ours.seconds, at_least=1)
    target("seconds for all four", together.seconds, at_most=10)


def agreement() -> None:
    heading(f"The GPU's results less the CPU's, relatively, on {AGREEMENT_ROWS:,} × {DIMENSIONS:,}")
    tensors, labels = _tensors(AGREEMENT_ROWS), np.arange(AGREEMENT_ROWS) % CLASSES
    runs = [
        ec.image_metrics(
            real=ec.Features(real, labels=labels), generated=ec.Features(generated, labels=labels)
        )
        for real, generated in (tensors, [side.cpu().numpy() for side in tensors])
    ]
    for found, expected in zip(*runs, strict=True):
        if found.protocol != expected.protocol:
            raise SystemExit(f"The protocols of {found.metric} differ.")
        ours, theirs = (
            np.array([(rung["value"], rung["stderr"]) for rung in rungs], float)
            for result in (found, expected)
            for rungs in [result.details.get("ladder", [{"value": result.value, "stderr": result.stderr}])]
        )
        value, error = (np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1e-300)).max(axis=0)
        print(f"  {found.metric:<24}value {value:.0e}, standard error {error:.0e}, at the worst rung")


def _images(side: int) -> Any:
    """Smooth and all different, so that none is skipped as a copy."""
    torch = require_torch()
    coarse = torch.rand(IMAGES, 3, 12, 12, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(0))
    parts = [torch.nn.functional.interpolate(part, side, mode="bilinear") for part in coarse.split(1000)]
    return torch.cat([(255 * part).byte() for part in parts])


def _networks(folder: Path) -> dict[str, tuple[Callable[[Any], Any], int, dict[str, Any]]]:
    """Each bare network, the side of its images, and the arguments that choose it."""
    torch, transformers = require_torch(), require_transformers()
    transformers.utils.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    (dinov2 := transformers.Dinov2Model(config)).save_pretrained(folder / "model")
    (folder / "model" / "preprocessor_config.json").write_text('{"crop_size": 224}')
    weights = folder / "inception.pth"
    inception.WEIGHTS_SHA256 = support_module("images").save_seeded_inception(weights)
    dinov2.to(DEVICE).eval()
    return {
        "DINOv2-small": (lambda pixels: dinov2(pixels).pooler_output, 224, {"extractor": folder / "model"}),
        "Inception": (
            inception._Network(torch.load(weights), DEVICE),
            299,
            {"extractor": "inception", "weights": weights},
        ),
    }


def _bare_rate(network: Callable[[Any], Any], side: int, batch: int) -> float:
    """Images a second in full float32, from pixels that are ready on the GPU."""
    torch, rounds = require_torch(), max(1024 // batch, 1)
    pixels = torch.randn(batch, 3, side, side, device=DEVICE)
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return rounds * batch / measure(lambda: [network(pixels) for _ in range(rounds)][-1].cpu()).seconds


def extraction() -> None:
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder, small, large = Path(name), _images(32), _images(256)
        (files := folder / "images").mkdir()
        pixels = large.permute(0, 2, 3, 1).contiguous().cpu().numpy()
        list(pool.map(lambda row: Image.fromarray(pixels[row]).save(files / f"{row}.jpg"), range(IMAGES)))
        forms = {"a 32 × 32 uint8 tensor": small, "a 256 × 256 uint8 tensor": large, "256 × 256 JPEGs": files}
        for title, (network, side, options) in _networks(folder).items():
            heading(f"{title}: extract_features on {IMAGES:,} images, loading the network included")
            bare = {batch: _bare_rate(network, side, batch) for batch in (32, 256)}
            print(f"    a bare pass: {bare[32]:,.0f} images/s in batches of 32, {bare[256]:,.0f} of 256")
            extract: Callable[..., ec.Features] = partial(ec.extract_features, **options)
            ours, theirs = (extract(small[:8], device=on, cache=False).values for on in (DEVICE, "cpu"))
            error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
            print(f"    features differ from the CPU's by {error:.0e}")
            for form, images in forms.items():
                with mock.patch.dict(
                    os.environ, EVALCORE_HOME=tempfile.mkdtemp(dir=folder)
                ):  # an empty cache
                    seconds = _timed(form, partial(extract, images, device=DEVICE), repeats=1).seconds
                target("of a bare pass at the same batch size", IMAGES / seconds / bare[32], at_least=0.8)


def main() -> None:
    if not (importlib.util.find_spec("torch") and require_torch().cuda.is_available()):
        print("There is no CUDA device, so nothing was measured.")
        return
    print(require_torch().cuda.get_device_name(), "with torch", require_torch().__version__)
    for part in (metrics, extraction, agreement):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()


if __name__ == "__main__":
    main()
