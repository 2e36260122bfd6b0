"""Bringing a folder of parts up to date with an inventory."""

from nullsift.actors.outcomes import cause_of as cause_of
from nullsift.jobs.engine.inventory import Inventory
from nullsift.jobs.engine.job import Job
from nullsift.jobs.engine.running import run
from nullsift.jobs.engine.stages import Pipeline
from nullsift.jobs.store.lease import Lease
from nullsift.jobs.store.storage import Location


def synchronise(
    inventory: Inventory, folder: Location, pipeline: Pipeline, lease: Lease, activity: str
) -> int:
    """Give each listed file exactly one row in `folder`. Returns how many it had to process."""
    return run(Job(pipeline, folder, lease, prune=True), inventory.listed, activity).processed
