"""Choosing a file's channels by name, and checking that they belong together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from cutwise.errors import CutwiseError, listing, warn
from cutwise.io.columns import find_column, require_column
from cutwise.io.source import Role, Source
from cutwise.units import factor, join_header

_SETTING_SHARE = 0.01  # an array this short beside the longest holds settings, not samples


def labels_of(file: Source) -> dict[int, str]:
    """Each channel's name, made unique by its group or else by a number."""
    channels = {k: track for k, track in enumerate(file.tracks) if track.is_channel}
    counts = Counter(track.name for track in channels.values())
    names = {
        k: f"{track.group}/{track.name}" if counts[track.name] > 1 and track.group else track.name
        for k, track in channels.items()
    }
    seen = Counter[str]()
    for k, name in names.items():
        seen[name] += 1
        names[k] = name if seen[name] == 1 else f"{name} {seen[name]}"
    return names


def choose_channels(file: Source, wanted: Sequence[str], source: str, with_settings: bool) -> list[int]:
    if not (chosen := list(labels_of(file))):
        raise CutwiseError(f"{source}: it holds no samples. Check that the file was saved whole.")
    if wanted:
        return list(
            dict.fromkeys(_find(file, name, source, "Record that channel, or correct its name.") for name in wanted)
        )
    longest = max(file.tracks[k].length or 0 for k in chosen)
    settings = [
        k
        for k in chosen
        if not with_settings and not file.tracks[k].rate and (file.tracks[k].length or 0) < _SETTING_SHARE * longest
    ]
    if settings:
        warn(f"{source}: too short to be channels, and left out: {listing(file.tracks[k].name for k in settings)}.")
    return _without_counters(file, [k for k in chosen if k not in settings], source)


def _without_counters(file: Source, chosen: list[int], source: str) -> list[int]:
    names, roles = labels_of(file), {k: file.tracks[k].role for k in chosen}
    signals = [k for k in chosen if file.tracks[k].is_signal]
    if not signals:
        return [k for k in chosen if roles[k] == Role.LIKELY_COUNTER] or chosen
    if doubtful := [names[k] for k in chosen if roles[k] == Role.LIKELY_COUNTER]:
        warn(
            f"{source}: these columns rise like a time or a counter, and are left out: {listing(doubtful)}. "
            "To keep one, name it with --channels."
        )
    for k in (k for k in signals if roles[k] == Role.RAMP and len(signals) > 1):
        clock = file.tracks[k].clock
        if clock is None or file.tracks[clock].role != Role.TIME:
            warn(
                f"{source}: '{names[k]}' rises in even steps, and is kept as a channel. If it is the time, name it "
                "'time [s]' in the header or with --names."
            )
    return signals


def scales_of(file: Source, chosen: Sequence[int], scale: Mapping[str, float], source: str) -> list[float | None]:
    """What multiplies each channel as stored. A scale is for each volt, also where the file is in mV or kV."""
    gains = {_find(file, name, source, "Correct --scale."): gain for name, gain in scale.items()}
    return [gains[k] * (factor(file.tracks[k].unit, "V") or 1.0) if k in gains else None for k in chosen]


def _find(file: Source, name: str, source: str, fix: str) -> int:
    """By its own name, or by the last part of a path such as `run1/Fx`."""
    headers = {join_header(label, file.tracks[k].unit): k for k, label in labels_of(file).items()}
    if find_column(headers, name, source=source) is None:
        leaves = [header for header in headers if find_column([header.partition("/")[2]], name, source=source)]
        if len(leaves) == 1:
            return headers[leaves[0]]
    return headers[require_column(list(headers), name, source=source, fix=fix)]


def mismatch(file: Source, chosen: Sequence[int], source: str) -> str:
    """Why these channels cannot share one time base; empty if they can. Unequal ends only get a warning."""
    names, tracks = labels_of(file), [file.tracks[k] for k in chosen]
    rates = {f"{track.rate:.4g}" for track in tracks if track.rate}
    lengths = [track.length for track in tracks]
    if file.is_cut_short:
        counts = listing(f"{length:,}" for length in lengths)
        warn(f"{source}: the file is cut short. Its channels hold {counts} samples.")
    is_ragged = len(set(lengths)) > 1 and not file.is_cut_short
    if len(rates) > 1 or (is_ragged and not all(track.rate for track in tracks)):
        kinds = defaultdict(list)
        for k, track in zip(chosen, tracks, strict=True):
            kinds[f"{track.rate:g} Hz" if track.rate else f"{track.length} samples"].append(names[k])
        groups = listing((f"{kind} ({listing(group, 3)})" for kind, group in kinds.items()), 4)
        return f"its channels differ in rate or length: {groups}. Choose some that match with --channels."
    if is_ragged:
        warn(f"{source}: its channels end at different times, after {listing(sorted(set(lengths)))} samples.")  # type: ignore[type-var]
    return ""
