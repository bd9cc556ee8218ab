"""Small image sets, and the image metrics by their textbook definitions."""

import numpy as np
from PIL import Image
from scipy import linalg
from scipy.spatial.distance import cdist

import evalcore as ec


def features(values, **options):
    return ec.Features(values, **{"extractor": "toy", **options})


def gaussian_rows(count, dimensions, *, seed, shift=0.0, scale=1.0):
    return shift + scale * np.random.default_rng(seed).standard_normal((count, dimensions))


def random_images(count, *, seed, size=20):
    """Smooth, so that they survive resizing as different images."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), dtype=np.uint8)
    return np.stack([np.asarray(Image.fromarray(image).resize((size, size))) for image in coarse])


def save_images(folder, images, *, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index:04}{suffix}")
    return folder


def textbook_frechet(real, generated):
    """tr (ΣᵣΣg)^½ as the nuclear norm of the centred rows' cross product, which needs no full rank."""
    a, b = ((rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1) for rows in (real, generated))
    shift = np.square(real.mean(axis=0) - generated.mean(axis=0)).sum()
    return shift + np.square(a).sum() + np.square(b).sum() - 2 * linalg.svdvals(a @ b.T).sum()


def textbook_kid(real, generated):
    def mean_kernel(x, y):
        kernel = (x @ y.T / x.shape[1] + 1) ** 3
        return kernel[~np.eye(len(x), dtype=bool)].mean() if x is y else kernel.mean()

    return mean_kernel(real, real) + mean_kernel(generated, generated) - 2 * mean_kernel(real, generated)


def textbook_prdc(real, generated, k):
    real_radii, generated_radii = (np.sort(cdist(x, x, "sqeuclidean"))[:, k] for x in (real, generated))
    between = cdist(real, generated, "sqeuclidean")
    in_real_ball = between < real_radii[:, None]
    return [
        in_real_ball.any(axis=0).mean(),
        (between < generated_radii).any(axis=1).mean(),
        in_real_ball.sum() / (k * len(generated)),
        in_real_ball.any(axis=1).mean(),
    ]
