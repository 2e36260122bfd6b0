"""What `adapt` adds to a calibration: for each fold of content hashes, its own way to rank."""

from dataclasses import dataclass

from nullsift.detectors.calibration.reference import Reference
from nullsift.detectors.statistics.adapted import AdaptedHead

# A file's fold is its content key modulo this, in every round. It must divide 16.
FOLDS = 8
# The judged images: content key, label, segment, statistics and features, but no path.
VERDICTS_FILE = "verdicts.parquet"


@dataclass(frozen=True)
class Fold:
    """A head that learned from no file of this fold, and every reference as scored with it.

    So a file meets the same function as the references that it is ranked among, and neither it nor
    they shaped that function.
    """

    head: AdaptedHead
    reference: Reference


@dataclass(frozen=True)
class Adaptation:
    # The id of the calibration that `calibrate` wrote.
    origin: str
    # By number. The other folds rank as that calibration does.
    folds: dict[int, Fold]
    # The fingerprint of `VERDICTS_FILE`, from which the next round learns again.
    verdicts: str
