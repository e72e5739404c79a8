"""OpenTelemetry spans from a session's trace, following the GenAI semantic conventions.

Use `Spans` in a port, `SpanObserver` with `playcall.host`, and `export` for a stored trace.
"""

from playcall._extras import missing_extra

if _advice := missing_extra("otel", "opentelemetry"):
    raise ImportError(_advice)

from playcall.otel.spans import SpanObserver, Spans, export

__all__ = ["SpanObserver", "Spans", "export"]
