"""A run's evidence in the formats that other tools read."""

from playcall.harness.exports.atif import export_trajectories
from playcall.harness.exports.predictions import export_predictions

__all__ = ["export_predictions", "export_trajectories"]
