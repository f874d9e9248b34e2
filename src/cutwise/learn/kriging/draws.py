"""What one draw of the settings holds, and what is believed of them before any data is seen."""

from dataclasses import dataclass

import numpy as np

# A draw is these, then three values for each column: its power, its weight in the trend, and its 1 / length^2.
TARGET_POWER, NOISE, MISFIT, LINEAR, QUADRATIC, SMOOTH, SHARED = range(7)
LOG_POWER = 1e-9  # a Box-Cox power this small is the logarithm


@dataclass(frozen=True)
class Beliefs:
    """Normal priors, as (mean, deviation). All but powers are on the log of a variance, for standardised data.

    A power is cut to [0, 1], which leaves a real chance of exactly the log and of exactly the raw value.
    """

    target_power: tuple[float, float] = (0.6, 0.8)
    input_power: tuple[float, float] = (0.4, 0.3)
    input_follows_target: float = 0.6  # power laws take logs of both
    own_power: float = 0.3
    noise: tuple[float, float] = (-4.0, 3.0)
    misfit: tuple[float, float] = (-4.0, 3.0)  # the error that a setting's repeats share
    linear: tuple[float, float] = (0.3, 0.8)
    quadratic: tuple[float, float] = (-4.0, 2.0)
    smooth: tuple[float, float] = (-2.0, 2.0)
    waviness: tuple[float, float] = (0.5, 1.4)  # the sum of 1 / length^2 over the inputs
    own_waviness: float = 1.6
    relevance: float = 1.4
    waviness_follows_relevance: float = 0.7


BLEND = Beliefs()
SOLVER_BLEND = Beliefs(noise=(-12.0, 4.0))  # a solver mostly gives the same answer twice
PLAIN_KRIGING = Beliefs(
    target_power=(1, 0), input_power=(1, 0), input_follows_target=0, own_power=0, quadratic=(-np.inf, 0)
)


def prior_of(
    beliefs: Beliefs, owners: np.ndarray, can_warp: np.ndarray, *, has_repeats: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A centre and directions: before `exp` or the cut, a draw is `centre + z @ directions` with z standard normal.

    `owners` numbers each column's input, which categories share. `can_warp` is for each column, then the target.
    """
    b, columns, inputs = beliefs, len(owners), len(np.unique(owners))
    powers, trend, waviness = SHARED + np.arange(3 * columns).reshape(3, columns)
    centre, directions = np.ones(SHARED + 3 * columns), []

    def vary(*parts: tuple[np.ndarray | int, float]) -> None:
        direction = np.zeros(len(centre))
        for places, deviation in parts:
            direction[places] = deviation
        if direction.any():
            directions.append(direction)

    misfit = b.misfit if has_repeats else (-np.inf, 0)
    for place, (mean, deviation) in enumerate((b.noise, misfit, b.linear, b.quadratic, b.smooth), NOISE):
        centre[place] = mean
        vary((place, deviation))
    warped, own_share = powers[can_warp[:-1]], -np.log(inputs * np.bincount(owners)[owners])
    centre[warped], centre[trend], centre[waviness] = b.input_power[0], own_share, b.waviness[0] + own_share
    centre[TARGET_POWER] = b.target_power[0] if can_warp[-1] else 1
    vary((TARGET_POWER, b.target_power[1] * can_warp[-1]), (warped, b.input_follows_target))
    vary((warped, b.input_power[1]))
    vary((waviness, b.waviness[1]))
    for own in owners == np.unique(owners)[:, None]:
        vary((powers[own & can_warp[:-1]], b.own_power))
        vary((trend[own], b.relevance), (waviness[own], b.waviness_follows_relevance))
        vary((waviness[own], b.own_waviness))
    return centre, np.array(directions)
