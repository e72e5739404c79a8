"""A real browser for participants, and the actor that replays scripted steps in it.

Nothing here imports a model client, and Playwright and Pillow are imported only when used.
"""
