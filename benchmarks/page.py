"""Write docs/performance.md."""
