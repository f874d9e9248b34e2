"""Solvers and their processes, on any system."""

import ctypes
import sys

import psutil

PYTHON = f'"{sys.executable}" -S'
IS_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
