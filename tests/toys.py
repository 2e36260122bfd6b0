"""Statistics that need no weights. Workers import them by name, as they would a user's own."""

import ctypes
import os
import time

from nullsift import Cut, Pass, Statistic, View

CRASH, HANG, NOT_FINITE = (255, 0, 255), (0, 255, 255), (255, 255, 0)


class FragileCut(Cut):
    """Stands in for a codec with bugs."""

    def __call__(self, picture):
        if picture.getpixel((0, 0)) == CRASH:
            ctypes.string_at(0)
        if picture.getpixel((0, 0)) == HANG:
            time.sleep(3600)
        if picture.getpixel((0, 0)) == NOT_FINITE:
            picture = picture.point(lambda _: 0)
        return super().__call__(picture)


class Contrast(Statistic):
    passes = (Pass(None, View(FragileCut("whole", 32))),)

    def measure(self, tokens):
        pixels = tokens.pixels.float().flatten(1)
        time.sleep(float(os.environ.get("TOY_SECONDS", 0)) * len(pixels))
        return pixels.std(dim=1) / pixels.mean(dim=1) + float(os.environ.get("TOY_SHIFT", 0))


class Brightness(Statistic):
    tail = "high"
    passes = (Pass(None, View(Cut("whole", 32))),)

    def measure(self, tokens):
        return tokens.pixels.float().flatten(1).mean(dim=1)


class GpuShare(Statistic):
    """Measures the share of a GPU that Ray gave its actor, where a logical GPU will do."""

    passes = (Pass(None, View(Cut("whole", 32))),)

    def __setstate__(self, state):
        from nullsift.jobs.engine import gpus

        gpus.require_cuda = lambda: None
        vars(self).update(state)

    def measure(self, tokens):
        import ray

        share = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
        return tokens.pixels[:, 0, 0, 0] * 0.0 + share
