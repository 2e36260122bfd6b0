"""`nullsift pairs`: real photos in, aligned real and generated pairs out."""

from collections import Counter
from dataclasses import dataclass

from nullsift.actors.examination import Recipe
from nullsift.actors.outcomes import cause_of
from nullsift.detectors.backbones import Backbone
from nullsift.detectors.errors import UsageError, require_extra
from nullsift.detectors.views import Cut
from nullsift.jobs.engine.inventory import Inventory
from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.running import run
from nullsift.jobs.engine.stages import ModelStage, Pipeline, Resources, Step
from nullsift.jobs.inputs.labels import without_fakes
from nullsift.jobs.inputs.listing import list_input
from nullsift.jobs.store.locations import PathLike, locate
from nullsift.jobs.store.output import claim
from nullsift.jobs.store.parts import read_parts
from nullsift.jobs.store.storage import Location

# A photo becomes either a native crop or a small copy of the whole, as the model's views are.
CUTS = (Cut("crop"), Cut("square"))


@dataclass(frozen=True)
class PairsSummary:
    pairs: int
    # How many files gave no pair, by cause.
    skipped: dict[str, int]


@dataclass(frozen=True)
class Pairing(ModelStage):
    vae: Backbone
    unused: float
    out: Location

    def start(self) -> Step:
        from nullsift.actors.pairer import Pairer

        return Pairer(self.vae, CUTS, self.unused, lambda name, data: (self.out / name).write(data))


def pairs(
    input: PathLike,
    out: PathLike,
    *,
    vae: str = "stabilityai/sd-vae-ft-mse",
    unused: float = 0.5,
    resources: Resources = Resources(),
) -> PairsSummary:
    """Write `out/real/` and `out/fake/`, leaving a share of the photos unused for calibration."""
    if not 0 <= unused < 1:
        raise UsageError("the unused share must be from 0 to under 1")
    require_extra("train", "diffusers")
    source, folder, autoencoder = locate(input), locate(out), Backbone(vae).pinned()
    pipeline = Pipeline(Recipe({"image": CUTS}), resources, [Pairing(autoencoder, unused, folder)])
    settings = {"input": str(source), "vae": autoencoder.revision, "unused": unused}
    listing = (without_fakes(listed, source) for listed in list_input(source, folder))
    inventory = Inventory.of(listing, source)
    with claim(folder, "pairs", settings) as lease:
        run(Job(pipeline, folder / "_index", lease, prune=True), inventory.tables, "Pairing")
        made, skipped = set(), Counter[str]()
        for part in read_parts(folder / "_index"):
            for row in part.to_pylist():
                if row["status"] == "scored":
                    made.add(f"{row['sha256']}.png")
                else:
                    skipped[cause_of(row["reason"])] += 1
        # A photo that was removed or changed takes its pair with it.
        for label in ("real", "fake"):
            for file in (folder / label).children():
                if file.name not in made:
                    file.delete()
    return PairsSummary(len(made), dict(skipped))
