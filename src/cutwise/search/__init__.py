"""Derivative-free searches, all on one protocol."""
