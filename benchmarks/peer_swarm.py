"""The cutting-force paper's network, trained as a user would with pyswarms."""

import logging

import numpy as np
from pyswarms.single import GlobalBestPSO


def with_pyswarms(X, y, hidden=6):
    """The lowest mean squared error, on data scaled to [-1, 1]."""
    logging.disable(logging.INFO)
    rows, targets = (2 * (values - values.min(axis=0)) / np.ptp(values, axis=0) - 1 for values in (X, y))

    def losses(swarm):
        units = swarm[:, :-1].reshape(len(swarm), hidden, -1)
        sums = (units[:, :, 1:-1].reshape(-1, X.shape[1]) @ rows.T).reshape(len(swarm), hidden, -1) + units[:, :, :1]
        outputs = np.einsum("ph,phr->pr", units[:, :, -1], 1 / (1 + np.exp(-sums))) + swarm[:, -1:]
        return ((outputs - targets) ** 2).mean(axis=1)

    limit, pulls = np.full(hidden * (X.shape[1] + 2) + 1, 2.0), {"c1": 0.8, "c2": 1.6, "w": 1.0}
    swarm = GlobalBestPSO(250, len(limit), pulls, bounds=(-limit, limit), oh_strategy={"w": "lin_variation"})
    return swarm.optimize(losses, iters=350, verbose=False)[0]
