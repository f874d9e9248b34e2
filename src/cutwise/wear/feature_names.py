"""Telling a feature's channel and statistic from its name."""

import re
from dataclasses import dataclass

# The statistic in a feature's name. The rest of the name is its channel.
_SHAPES = r"sk|skew\w*|kurt\w*|spectral_\w+|\w*freq\w*|centroid|cf|crest\w*|entropy|rms_ratio"
_PEAKS = r"max\w*|min(?:imum)?|peak\w*|p2p|ptp|pp|range"
_SIZES = r"mean|avg|average|median|rms|std\w*|sd|var|variance|energy|abs_?mean"
_STATISTIC = rf"(?P<statistic>(?P<shape>{_SHAPES})|(?P<peak>{_PEAKS})|{_SIZES})"
_NAMINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (rf"(?P<channel>.+?)[\s._-]+{_STATISTIC}", rf"{_STATISTIC}[\s._-]+(?P<channel>.+)", _STATISTIC)
]


@dataclass(frozen=True)
class FeatureName:
    channel: str
    is_shape: bool = False  # it does not change with the signal's size
    is_peak: bool = False
    statistic: str = ""  # as spelled, in lower case


def parse_feature(name: str) -> FeatureName:
    """`Fx_rms`, `rms Fx` and `Fx.kurtosis` are of one channel. Any other name is a channel by itself."""
    for naming in _NAMINGS:
        if match := naming.fullmatch(name[:200]):
            channel = match.groupdict().get("channel", name)
            return FeatureName(channel, bool(match["shape"]), bool(match["peak"]), match["statistic"].lower())
    return FeatureName(name)
