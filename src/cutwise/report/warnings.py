"""The warning codes of a cut, as sentences that an operator can act on."""

import re

WARNINGS = {
    "dead_channel": "A sensor gives no signal. Check it and its cable.",
    "clipped": "A signal is cut off at the end of its range. Lower the amplifier's gain.",
    "missing": "Values that the model needs are missing. Check the sensor and the file.",
    "gap": "Some samples were lost, and that part of the cut was left out.",
    "bad_recording": "The recording is damaged, so this cut only adds to the tool's age.",
    "breakage": "The signals show the tool breaking. Look at the tool and the part.",
    "no_cutting": "The signals show no cutting. Check that the tool is there and that it reached the part.",
    "not_zeroed": "There is no signal from before or after the cut, so the sensor's offset could not be removed.",
    "outside_training": "This cut is unlike those that the model learned from, so its estimate is less certain.",
    "step_change": "The signals changed suddenly. Look at the edge for chipping.",
    "early_step": "The signals made one small step while the tool was still far from the limit.",
    "check_sensors": "The signals are unlike those of a fresh tool in training. Check the gains and the cables.",
    "doubtful_reading": "A measurement of wear is far from the estimate. Measure again.",
    "slow_wear": "The tool is much older than its signals suggest. Measure its wear.",
    "no_fresh_level": "The tool was not recorded when it was new at these conditions, so the estimate is less certain.",
    "starts_worn": "The tool looked worn from its first cuts. Check that it was a fresh edge.",
    "age_unknown": "The age of this edge is not known. Say when it was new.",
    "do_not_rely": "The model did badly on tools that it had not seen, so do not rely on it alone.",
    "unvalidated": "The model learned from only one tool, so its accuracy is not known.",
    "simulated_model": "The model learned from simulated tools, so it says nothing about a real one.",
    # Only the monitor gives the rest.
    "no_condition": "The model needs this condition, and it was not given.",
    "no_estimate": "The model gave no number for the last cut. Fit it again.",
    "two_senders": "Two senders share this machine's topic, so its cuts are mixed. Give each its own topic, then "
    "acknowledge.",
    "learning": "The normal load is still being learned.",
    "rise": "A higher load is a sign of wear. Look at the edge.",
    "fall": "A lower load may mean a chipped edge. Check the tool and the part.",
    "odd_part": "The load of one part was unusual. The next part will show whether that lasts.",
    "overload": "The load peaked far above that of the earlier cuts. Check the tool and the part.",
    "missing_tool": "The tool cuts air where it used to cut. It may be broken or missing.",
    "light_cut": "The cut is too light or too brief to show in the load, so the load tells nothing about the tool.",
    "short_cut": "The cut ended too soon for its wear to be judged.",
}
_BEFORE_A_CODE = re.compile(rf" (?=(?:{'|'.join(WARNINGS)})(?:[: ]|$))")


def warning_codes(cell: str | None) -> list[str]:
    """The codes in a cell of the column `warning`. A channel's name may have spaces in it."""
    return _BEFORE_A_CODE.split(cell) if cell else []


def explain_warning(code: str) -> str:
    """The sentence for a code such as `gap` or `clipped:Fx`. The channel, if there is one, comes first."""
    kind, _, channel = code.partition(":")
    sentence = WARNINGS.get(kind, kind.replace("_", " "))
    return f"{channel}: {sentence}" if channel else sentence
