"""Judges a run's evidence, not its participants: a sound record of a failure verifies."""

from playcall.harness.verify.verification import Check, ShareSafety, Verification, verify_run

__all__ = ["Check", "ShareSafety", "Verification", "verify_run"]
