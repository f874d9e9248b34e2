"""Sizes are checked against SciPy's constants, which owe nothing to pint."""

import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import constants as si

from cutwise.units import is_unit, split_header, unit_factor

# Each spelling's size in the first unit of its group.
GROUPS = [
    {"m": 1, "cm": 0.01, "meters": 1, "Millimetre": 1e-3, "MM": 1e-3, "nm": 1e-9, "in": si.inch, "ft": si.foot}
    | dict.fromkeys(["um", "\u00b5m", "\u03bcm", "\u00b5m".upper(), "micron", "Microns"], 1e-6)
    | {"thou": si.mil, "mil": si.mil, "mils": si.mil, "\u00b5in": si.inch / 1e6, "yd": si.yard},
    {"kg": 1, "t": 1000, "Kg": 1, "tonnes": 1000, "oz": si.oz},
    {"N": 1, "MN": 1e6, "mN": 1e-3, "KN": 1e3, "daN": 10, "Newtons": 1, "lbf": si.lbf, "kgf": si.kgf, "kg*m/s^2": 1},
    dict.fromkeys(["Nm", "NM", "N.m", "N\u00b7m", "N*m", "N-m", "N m", "n-m"], 1)
    | {"kNm": 1e3, "Ncm": 0.01, "Nmm": 1e-3, "lbf-ft": si.lbf * si.foot, "in.lbf": si.lbf * si.inch},
    {"s": 1, "S": 1, "Secs": 1, "MS": 1e-3, "msec": 1e-3, "us": 1e-6, "NS": 1e-9, "Min": 60, "min.": 60, "H": 3600},
    {"Hz": 1, "mHz": 1e-3, "MHz": 1e6, "mhz": 1e6, "KHZ": 1e3, "S/s": 1, "kS/s": 1e3, "MS/s": 1e6, "1/s": 1}
    | dict.fromkeys(["rpm", "RPM", "1/min", "r/min", "rev/min", "U/min", "min-1", "min\u207b\u00b9"], 1 / 60),
    {"rad/s": 1, "rpm": 2 * math.pi / 60, "Hz": 2 * math.pi, "deg/s": si.degree},
    {"V": 1, "mV": 1e-3, "mv": 1e-3, "Volt": 1, "Volts": 1, "kV": 1e3},
    {"MPa": 1, "Mpa": 1, "MPA": 1, "GPa": 1e3, "bar": 0.1, "psi": si.psi / 1e6, "ksi": si.psi / 1e3}
    | dict.fromkeys(["N/mm2", "N/mm^2", "N/mm\u00b2", "N/mm**2", "N mm-2"], 1),
    {"m/min": 1, "m/s": 60, "mm/s": 0.06, "sfm": si.foot, "SFM": si.foot, "ft/min": si.foot, "ipm": si.inch},
    {"mm/rev": 1, "mm/r": 1, "mm/U": 1, "ipr": 25.4, "in/rev": 25.4},
    {"mm/tooth": 1, "mm/z": 1, "ipt": 25.4},
    {"m/s^2": 1, "m/s2": 1, "m/s\u00b2": 1, "m/s/s": 1, "mm/s2": 1e-3},
    {"W": 1, "KW": 1e3, "MW": 1e6, "hp": si.hp, "J/s": 1},
    {"cm3/min": 1, "mm^3/s": 0.06, "l/min": 1000, "in3/min": 2.54**3},
    {"\u00b0C": 1, "degC": 1, "\u2103": 1},
    {"W/(m K)": 1, "W/mm/K": 1000},
]


@pytest.mark.parametrize("sizes", GROUPS, ids=lambda sizes: ascii(next(iter(sizes))))
def test_spellings_mean_what_an_engineer_means(sizes):
    for source, size in sizes.items():
        assert {target: unit_factor(source, target) for target in sizes} == pytest.approx(
            {target: size / other for target, other in sizes.items()}, rel=1e-12
        ), source


@pytest.mark.parametrize(
    ("source", "target", "size"),
    [
        ("g", "m/s^2", si.g),
        ("G", "mm/s2", 1000 * si.g),
        ("g", "kg", 0.001),
        ("g/cm3", "kg/m^3", 1000),
        ("lb", "kg", si.lb),
        ("lb", "g", 1000 * si.lb),
        ("lb", "N", si.lbf),
        ("ft-lb", "Nm", si.lbf * si.foot),
    ],
)
def test_the_other_unit_settles_between_mass_and_weight(source, target, size):
    assert [unit_factor(source, target), 1 / unit_factor(target, source)] == pytest.approx([size, size], rel=1e-12)


def test_round_sizes_are_exact():
    assert [unit_factor("in", "mm"), unit_factor("s", "min"), unit_factor("um", "mm"), unit_factor("sfm", "m/min")] == [
        25.4,
        1 / 60,
        0.001,
        0.3048,
    ]


@pytest.mark.parametrize(
    "pair",
    [
        "\u00b0C K", "degF degC", "mm/rev mm", "mm/rev mm/tooth", "1/s rad/s", "kWh Nm", "nm Nm", "kg N", "kg m/s2",
        "MV V", "mPa MPa", "Mm m", "mn N", "Ns s", "a s", "counts rad", "m/s*kg m/s/kg", "9**9**9 m", "m**9**9**9 m",
    ],
)  # fmt: skip
def test_what_has_no_sure_factor_gets_none(pair):
    assert unit_factor(*pair.split()) is None
    assert unit_factor(*reversed(pair.split())) is None


def test_names_are_not_taken_for_units():
    assert not any(map(is_unit, ["t", "T", "Ft", "V2", "A1", "z", "Fx", "time", "tooth", "1", ""]))
    assert all(map(is_unit, ["N", "cm", "ksi", "sfm", "mm3", "MV", "kg", "A", "%", "\u00b0C", "HRC", "pC/N"]))


PIECES = ["m", "mm", "in", "s", "min", "g", "lb", "N", "Hz", "rad", "degC", "K", "z", "/", "*", "**", "^", "-", " "]
TEXTS = st.lists(st.sampled_from([*PIECES, *"()1249"]), max_size=8).map("".join) | st.text(max_size=12)


@given(TEXTS, TEXTS)
def test_any_text_converts_both_ways_or_neither(first, second):
    there, back = unit_factor(first, second), unit_factor(second, first)
    assert (there is None and back is None) or there * back == pytest.approx(1)


def test_pint_is_loaded_only_for_a_less_common_size():
    script = """
import sys
from cutwise.units import unit_factor, is_unit
is_unit("sfm"), unit_factor("N", "s"), unit_factor("m/s2", "N"), unit_factor("counts", "V")
unit_factor("Volts", "V"), unit_factor("ms", "s"), unit_factor("min", "s"), unit_factor("h", "s")
print(unit_factor("in", "mm"), unit_factor("sfm", "m/min"), unit_factor("Hz", "rpm"))
print("pint" in sys.modules, unit_factor("kgf", "N"), "pint" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert printed == ["25.4", "0.3048", "60.0", "False", "9.80665", "True"]


@pytest.mark.parametrize(
    ("header", "name", "unit"),
    [
        ("F / N", "F", "N"),
        ("vc/(m/min)", "vc", "m/min"),
        ("f / mm/rev", "f", "mm/rev"),
        ("VB/mm", "VB", "mm"),
        ("Time/s", "Time", "s"),
        ("RMS(Feed) [N]", "RMS(Feed)", "N"),
        ("Life (holes)", "Life", "holes"),
        ("Hardness (HB)", "Hardness", "HB"),
        ("U(Volts)", "U", "Volts"),
        ("X [widgets]", "X", "widgets"),
        *((own, own, None) for own in ["RMS(Feed)", "Ra (1)", "Ra (max)", "F[left]"]),
        *((own, own, None) for own in ["S/N", "L/D", "Parts/h", "mm / min"]),
    ],
)  # fmt: skip
def test_what_is_a_unit(header, name, unit):
    assert split_header(header) == (name, unit)


def test_units():
    assert split_header(" Accel X (m/s^2) ") == ("Accel X", "m/s^2")
    assert [unit_factor("kN", "N"), unit_factor("\u00b5m", "mm"), unit_factor("V", "N"), unit_factor(None, "N")] == [
        1000,
        0.001,
        None,
        None,
    ]
