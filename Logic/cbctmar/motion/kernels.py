"""The two compiled loops of the motion's fit."""

import numpy as np

from ..runtime.jit import kernel

f32 = np.float32
_DUAL_STEP = 0.15  # Under 1/6, where the iteration is stable in three dimensions.


@kernel
def flatten(volume: np.ndarray, flow: np.ndarray, strength: float, edge: float, rounds: int) -> np.ndarray:
    """A non-negative copy with less total variation. Steps much higher than `edge` are spared.

    It is Chambolle's projection. `flow` is its dual, [axis, z + 1, y + 1, x + 1], kept from call to call.
    """
    depth, height, width = volume.shape
    out = np.empty_like(volume)
    step, most, per_edge = f32(_DUAL_STEP), f32(strength), f32(1 / edge)
    for done in range(rounds + 1):
        for z in range(depth):
            for y in range(height):
                up, below = flow[0, z + 1, y + 1, 1:], flow[0, z, y + 1, 1:]
                back, before = flow[1, z + 1, y + 1, 1:], flow[1, z + 1, y, 1:]
                side, given, line = flow[2, z + 1, y + 1], volume[z, y], out[z, y]
                for x in range(width):
                    gained = up[x] - below[x] + back[x] - before[x] + side[x + 1] - side[x]
                    line[x] = max(given[x] + gained, f32(0))
        for z in range(depth if done < rounds else 0):
            for y in range(height):
                up, back, side = (
                    flow[0, z + 1, y + 1, 1:],
                    flow[1, z + 1, y + 1, 1:],
                    flow[2, z + 1, y + 1, 1:],
                )
                line, above, behind = out[z, y], out[min(z + 1, depth - 1), y], out[z, min(y + 1, height - 1)]
                for x in range(width - 1):
                    dz, dy, dx = above[x] - line[x], behind[x] - line[x], line[x + 1] - line[x]
                    limit = most / (f32(1) + per_edge * np.sqrt(dz * dz + dy * dy + dx * dx))
                    a, b, c = up[x] + step * dz, back[x] + step * dy, side[x] + step * dx
                    scale = limit / max(np.sqrt(a * a + b * b + c * c), limit)
                    up[x], back[x], side[x] = a * scale, b * scale, c * scale
    return out


@kernel
def pose_products(
    model: np.ndarray,
    moment: np.ndarray,
    residual: np.ndarray,
    weights: np.ndarray,
    slopes: tuple[np.ndarray, np.ndarray],
    pixel: tuple[float, float],
    distance: np.ndarray,
) -> np.ndarray:
    """For each view, the 7 x 7 weighted products of the model's six derivatives and the residual.

    The scanner shifts along, and turns about, the view's own axes: u, v and the normal, taken as
    right-handed, from the point at `distance` before the source. `moment` is the projection of the volume
    times its depth beyond that point, which gives the parallax. `slopes` are the rays' along u and v, and
    `pixel` is the pitch at that point.
    """
    views, rows, columns = model.shape
    products = np.zeros((views, 7, 7))
    terms = np.zeros((7, columns), f32)
    per_u, per_v = f32(0.5 / pixel[0]), f32(0.5 / pixel[1])
    for view in range(views):
        q, m, far = model[view], moment[view], f32(distance[view])
        for i in range(1, rows - 1):
            b, weight = slopes[1][view, i], weights[view, i]
            for j in range(columns - 2):
                a = slopes[0][view, j + 1]
                deep_u, deep_v = (m[i, j + 2] - m[i, j]) * per_u, (m[i + 1, j + 1] - m[i - 1, j + 1]) * per_v
                flat_u, flat_v = (q[i, j + 2] - q[i, j]) * per_u, (q[i + 1, j + 1] - q[i - 1, j + 1]) * per_v
                along_u, along_v = flat_u - deep_u / far, flat_v - deep_v / far
                outward = far * (a * flat_u + b * flat_v)
                terms[0, j + 1], terms[1, j + 1], terms[2, j + 1] = (
                    along_u,
                    along_v,
                    -a * along_u - b * along_v,
                )
                terms[3, j + 1], terms[4, j + 1] = -b * outward - deep_v, a * outward + deep_u
                terms[5, j + 1], terms[6, j + 1] = far * (a * flat_v - b * flat_u), residual[view, i, j + 1]
            for k in range(7):
                for n in range(k + 1):
                    total = f32(0)
                    for j in range(columns):
                        total += weight[j] * terms[k, j] * terms[n, j]
                    products[view, k, n] += total
                    products[view, n, k] = products[view, k, n]
    return products
