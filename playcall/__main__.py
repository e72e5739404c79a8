"""``python -m playcall`` is the ``playcall`` command."""

from playcall.cli import main

raise SystemExit(main())
