"""Solvers and their processes, on any system."""

import sys

import psutil

PYTHON = f'"{sys.executable}" -S'


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
