"""The templates of a page that stands alone, with its style and its one script inside it."""

import base64
import hashlib
from pathlib import Path

import jinja2
from markupsafe import Markup


def page_environment(*folders: Path, script: str) -> jinja2.Environment:
    """Return an environment that escapes every value.

    Its templates get ``assets``, the text of the palette and of the folders' styles and scripts by
    file name, and ``script_hash``, with which a page's policy lets that script run and no other.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    files = [file for it in folders for kind in ("*.css", "*.js") for file in it.glob(kind)]
    files.append(Path(__file__).with_name("_palette.css"))
    assets = {file.name: Markup(file.read_text("utf-8")) for file in files}
    digest = hashlib.sha256(assets[script].encode()).digest()
    environment.globals |= {"assets": assets, "script_hash": base64.b64encode(digest).decode()}
    return environment
