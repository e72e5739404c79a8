"""OpenTelemetry spans from a session's trace, following the GenAI semantic conventions.

Use `Spans` in a port, `SpanObserver` with `playcall.host`, and `export` for a stored trace.
"""

try:
    import opentelemetry.trace  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "playcall.otel needs OpenTelemetry; install it with: pip install 'playcall[otel]'",
        name=error.name,
    ) from None

from playcall.otel.sources import SpanObserver, export
from playcall.otel.spans import Spans

__all__ = ["SpanObserver", "Spans", "export"]
