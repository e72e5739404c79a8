"""Reading a trace: what pages, spans and replays share."""
