"""The Inception network that published FIDs use: TensorFlow's of 2015-12-05, in torch alone.

Its layers' shapes all follow from the weights, so the network is written as a function of them.
"""

import hashlib
import io
from pathlib import Path
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.inputs.files import InputFile, StrPath
from evalcore.metrics.images.features import INCEPTION
from evalcore.models.images.extractor import ALIASED, Extractor, Recipe
from evalcore.models.loading import choose_device, require_torch

WEIGHTS_URL = "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth"
WEIGHTS_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"

# As pytorch-fid prepares images, so that its files of statistics can be used.
_RECIPE = Recipe(299, 299, ALIASED, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


def inception_extractor(weights: StrPath | None, *, resize: str | None, device: str | None) -> Extractor:
    """The 2,048 features of the last pooling layer. Without a file, the weights are downloaded once."""
    target = choose_device(device)
    network = _Network(_checked_weights(_downloaded() if weights is None else weights), target)
    return Extractor.with_recipe(
        INCEPTION, network, _RECIPE, resize=resize, layer="pool3", weights=WEIGHTS_SHA256, device=target
    )


def _downloaded() -> Path:
    """The file lies where torch keeps downloads, so a copy that pytorch-fid fetched is found."""
    hub = require_torch().hub
    path = Path(hub.get_dir(), "checkpoints", WEIGHTS_URL.rpartition("/")[2])
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            hub.download_url_to_file(WEIGHTS_URL, str(path), hash_prefix=WEIGHTS_SHA256, progress=False)
        except (OSError, RuntimeError) as error:
            raise EvalcoreError(
                f"Cannot download the Inception weights ({error}). Fetch {WEIGHTS_URL} by other means, "
                "and give the file as --weights."
            ) from error
    return path


def _checked_weights(path: StrPath) -> dict[str, Any]:
    """The file is a pickle, so the very bytes that are loaded have their hash checked first."""
    with InputFile.at(path).open() as file:
        content = file.read()
    if (found := hashlib.sha256(content).hexdigest()) != WEIGHTS_SHA256:
        raise EvalcoreError(
            f"{path}: is not the FID Inception's weights, and was not opened. Its SHA-256 starts with "
            f"{found[:16]}, and theirs with {WEIGHTS_SHA256[:16]}."
        )
    return dict(require_torch().load(io.BytesIO(content), map_location="cpu", weights_only=True))


class _Network:
    def __init__(self, weights: dict[str, Any], device: Any) -> None:
        self._torch = require_torch()
        self._functions = self._torch.nn.functional
        self._weights = {name: tensor.to(device) for name, tensor in weights.items()}

    def __call__(self, x: Any) -> Any:
        x = self._layer(x, "Conv2d_1a_3x3", stride=2, padded=False)
        x = self._layer(x, "Conv2d_2a_3x3", padded=False)
        x = self._halved(self._layer(x, "Conv2d_2b_3x3"))
        x = self._halved(self._layer(self._layer(x, "Conv2d_3b_1x1"), "Conv2d_4a_3x3", padded=False))
        for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
            x = self._mixed(x, block, {"5x5": 2, "3x3dbl": 3})
        x = self._reduction(x, "Mixed_6a", {"3x3": 1, "3x3dbl": 3})
        for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
            x = self._mixed(x, block, {"7x7": 3, "7x7dbl": 5})
        x = self._reduction(x, "Mixed_7a", {"3x3": 2, "7x7x3": 4})
        x = self._forked(x, "Mixed_7b", self._averaged(x))
        # The published graph takes the maximum here, where the paper takes the average.
        x = self._forked(x, "Mixed_7c", self._functions.max_pool2d(x, 3, stride=1, padding=1))
        return x.mean((2, 3))

    def _mixed(self, x: Any, block: str, depths: dict[str, int]) -> Any:
        towers = [self._tower(x, _layer_names(block, *branch)) for branch in depths.items()]
        pooled = self._layer(self._averaged(x), f"{block}.branch_pool")
        return self._torch.cat([self._layer(x, f"{block}.branch1x1"), *towers, pooled], 1)

    def _reduction(self, x: Any, block: str, depths: dict[str, int]) -> Any:
        branches = [_layer_names(block, *branch) for branch in depths.items()]
        towers = [
            self._layer(self._tower(x, first), last, stride=2, padded=False) for *first, last in branches
        ]
        return self._torch.cat([*towers, self._halved(x)], 1)

    def _forked(self, x: Any, block: str, pooled: Any) -> Any:
        outputs = [self._layer(x, f"{block}.branch1x1")]
        for branch, depth in (("3x3", 2), ("3x3dbl", 3)):
            *first, last = _layer_names(block, branch, depth)
            stem = self._tower(x, first)
            outputs += [self._layer(stem, f"{last}a"), self._layer(stem, f"{last}b")]
        return self._torch.cat([*outputs, self._layer(pooled, f"{block}.branch_pool")], 1)

    def _tower(self, x: Any, names: list[str]) -> Any:
        for name in names:
            x = self._layer(x, name)
        return x

    def _layer(self, x: Any, name: str, *, stride: int = 1, padded: bool = True) -> Any:
        kernel = self._weights[f"{name}.conv.weight"]
        padding = [side // 2 if padded else 0 for side in kernel.shape[2:]]
        norm = (
            self._weights[f"{name}.bn.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        x = self._functions.conv2d(x, kernel, stride=stride, padding=padding)
        return self._functions.batch_norm(x, *norm, eps=0.001).relu_()

    def _halved(self, x: Any) -> Any:
        return self._functions.max_pool2d(x, 3, stride=2)

    def _averaged(self, x: Any) -> Any:
        """TensorFlow leaves the padding out of an average."""
        return self._functions.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)


def _layer_names(block: str, branch: str, depth: int) -> list[str]:
    name = f"{block}.branch{branch}"
    return [name] if depth == 1 else [f"{name}_{number}" for number in range(1, depth + 1)]
