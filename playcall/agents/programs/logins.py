"""What each agent needs of the user's environment and home folder in order to reach its model.

Only that is taken: an agent's settings also hold the keys of MCP servers, hooks and history.
"""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from playcall.agents.loose_json import get, text
from playcall.agents.spec import AgentSpec
from playcall.ports.errors import SpawnError
from playcall.ports.wire import JsonObject
from playcall.supervision.confinement import HOME
from playcall.supervision.sandboxes.tools import CERTIFICATES

_CLAUDE_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_CLAUDE_VARIABLES = r"ANTHROPIC_(?!ADMIN)\w+|CLAUDE_CODE_(OAUTH_TOKEN|USE_\w+|MAX_RETRIES)"
_CODEX_SETTINGS = (
    *("model", "model_provider", "model_reasoning_effort", "model_context_window"),
    *("openai_base_url", "chatgpt_base_url", "forced_login_method"),
)
_CODEX_QUIET = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "features": {"plugins": False, "apps": False},
}
_GEMINI_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
_GEMINI_VARIABLES = (
    r"GEMINI_(API_KEY|MODEL)|GOOGLE_(API_KEY|GENAI_\w+|\w+_BASE_URL|CLOUD_(PROJECT|LOCATION))"
)
_OPENCODE_QUIET = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
_OPENCODE_PROVIDERS = {
    "anthropic": ("ANTHROPIC_API_KEY", "api.anthropic.com"),
    "openai": ("OPENAI_API_KEY", "api.openai.com"),
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY", "generativelanguage.googleapis.com"),
    "openrouter": ("OPENROUTER_API_KEY", "openrouter.ai"),
    "opencode": ("OPENCODE_API_KEY", "opencode.ai"),
}
# Gemini CLI and OpenCode allow comments in their JSON. The group keeps a string as it is.
_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/""", re.DOTALL)
_ADDRESS_VARIABLE = re.compile(r"(\w+_)?(BASE_URL|API_BASE)=https?://")
_ADDRESS_OPTION = re.compile(r"""base[_-]url[= ]["']?(https?://[^\s"']+)""")


@attrs.frozen
class Login:
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    files: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """By their path in a home folder."""
    hosts: tuple[str, ...] = ()
    """Of its model, each a name or a URL."""


def find_login(spec: AgentSpec, env: Mapping[str, str], *, may_search: bool = False) -> Login:
    """Read the login that an agent would use if it ran with ``env``.

    Args:
        may_search: Leave on the web tools that its provider runs.

    Raises:
        SpawnError: One of its files is there, but cannot be read.
    """
    reader = _READERS.get(spec.adapter)
    login = reader(spec, env, may_search) if reader else Login()
    own = {name: env[name] for name in (*spec.pass_env, *spec.env) if name in env}
    named = [url for name, url in own.items() if _ADDRESS_VARIABLE.match(f"{name}={url}")]
    named += _ADDRESS_OPTION.findall(" ".join(spec.argv))
    return Login({**login.env, **own}, login.files, (*login.hosts, *named))


def _claude(spec: AgentSpec, env: Mapping[str, str], may_search: bool) -> Login:
    folder = _folder(env, "CLAUDE_CONFIG_DIR", ".claude")
    settings = _read(folder, "settings.json")
    own = _matching({**env, **(get(dict, settings, "env") or {})}, _CLAUDE_VARIABLES)
    own["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    own["CLAUDE_ENV_FILE"] = f"{HOME}/.claude/env.sh"  # It runs this before each command.
    kept = _only(settings, "model") | {"permissions": {"deny": [] if may_search else ["WebSearch"]}}
    files = {
        ".claude/env.sh": f"unset {' '.join(_CLAUDE_KEYS)} ANTHROPIC_CUSTOM_HEADERS\n",
        ".claude/settings.json": json.dumps(kept),
    }
    if not any(map(own.get, _CLAUDE_KEYS)):
        state = _read(_folder(env, "CLAUDE_CONFIG_DIR", ""), ".claude.json")
        files[".claude.json"] = json.dumps(_only(state, "primaryApiKey", "oauthAccount"))
        if tokens := get(dict, _read(folder, ".credentials.json"), "claudeAiOauth"):
            # A refresh token works once: spent in a sandbox, it would sign the user out.
            lent = {"claudeAiOauth": tokens | {"refreshToken": None}}
            files[".claude/.credentials.json"] = json.dumps(lent)
    return Login(own, files, (own.get("ANTHROPIC_BASE_URL") or "api.anthropic.com",))


def _codex(spec: AgentSpec, env: Mapping[str, str], may_search: bool) -> Login:
    folder = _folder(env, "CODEX_HOME", ".codex")
    config = _read(folder, "config.toml")
    config |= get(dict, config, "profiles", text(config, "profile")) or {}
    name = text(config, "model_provider")
    provider = get(dict, config, "model_providers", name) or {}
    keys = [*(get(dict, provider, "env_http_headers") or {}).values()]
    keys += [provider["env_key"]] if "env_key" in provider else ["CODEX_API_KEY", "OPENAI_API_KEY"]
    kept = _only(config, *_CODEX_SETTINGS) | _CODEX_QUIET
    kept |= {"model_providers": {name: provider}, "shell_environment_policy": {"exclude": keys}}
    kept |= {} if may_search else {"web_search": "disabled"}
    files = {".codex/config.toml": to_toml(kept)}
    host = "api.openai.com"
    if "env_key" not in provider and (auth := _read(folder, "auth.json")):
        if tokens := get(dict, auth, "tokens"):
            auth["tokens"] = tokens | {"refresh_token": ""}  # As for Claude Code.
            host = text(config, "chatgpt_base_url") or "chatgpt.com"
        files[".codex/auth.json"] = json.dumps(auth)
    host = text(provider, "base_url") or text(config, "openai_base_url") or host
    return Login(_only(env, *keys), files, (host,))


def _gemini(spec: AgentSpec, env: Mapping[str, str], may_search: bool) -> Login:
    home = _folder(env, "GEMINI_CLI_HOME", "")
    folder = home and home / ".gemini"
    settings = _read(folder, "settings.json")
    own = _matching({**_read(folder, ".env"), **env}, _GEMINI_VARIABLES)
    auth = get(dict, settings, "security", "auth") or {}
    # Its redaction goes by words in a name, such as KEY and CERT.
    meant = [it for it in (*spec.env, *spec.pass_env, *CERTIFICATES) if it not in _GEMINI_KEYS]
    redaction = {"enabled": True, "allowed": meant}
    kept = _only(settings, "model", "modelConfigs") | {
        "security": {"auth": auth, "environmentVariableRedaction": redaction},
        "tools": {"exclude": [] if may_search else ["google_web_search", "web_fetch"]},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    files = {".gemini/settings.json": json.dumps(kept)}
    hosts: tuple[str, ...] = ("generativelanguage.googleapis.com",)
    if auth.get("selectedType") == "oauth-personal":
        files[".gemini/oauth_creds.json"] = json.dumps(_read(folder, "oauth_creds.json"))
        hosts = "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"
    elif auth.get("selectedType") == "vertex-ai" or own.get("GOOGLE_GENAI_USE_VERTEXAI"):
        hosts = (own.get("GOOGLE_VERTEX_BASE_URL") or "aiplatform.googleapis.com",)
    return Login(own, files, (url,) if (url := own.get("GOOGLE_GEMINI_BASE_URL")) else hosts)


def _opencode(spec: AgentSpec, env: Mapping[str, str], may_search: bool) -> Login:
    config = _read(_folder(env, "XDG_CONFIG_HOME", ".config"), "opencode/opencode.json")
    config |= _read(_folder(env, "HOME", ""), ".opencode/opencode.json")
    name = (spec.model or text(config, "model")).partition("/")[0]
    provider = get(dict, config, "provider", name)
    kept = _only(config, "model", "agent") | {"provider": {name: provider} if provider else {}}
    logins = _read(_folder(env, "XDG_DATA_HOME", ".local/share"), "opencode/auth.json")
    login = get(dict, logins, name)
    files = {".config/opencode/opencode.json": json.dumps(kept)}
    if login:
        lent = login | {"refresh": ""} if "refresh" in login else login  # As for Claude Code.
        files[".local/share/opencode/auth.json"] = json.dumps({name: lent})
    key, host = _OPENCODE_PROVIDERS.get(name, ("", ""))
    own = _only(env, key, *re.findall(r"\{env:(\w+)}", json.dumps(provider)))
    own |= {f"OPENCODE_DISABLE_{feature}": "1" for feature in _OPENCODE_QUIET}
    host = text(provider, "options", "baseURL") or host
    return Login(own, files, (host,) if host else ())


def _kimi(spec: AgentSpec, env: Mapping[str, str], may_search: bool) -> Login:
    own = _matching(env, r"KIMI_(API_KEY|BASE_URL|MODEL_\w+)")
    return Login(own, hosts=(own.get("KIMI_BASE_URL") or "api.kimi.com",))


_READERS: Mapping[str, Callable[[AgentSpec, Mapping[str, str], bool], Login]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
    "kimi": _kimi,
}


def _folder(env: Mapping[str, str], variable: str, in_home: str) -> Path | None:
    if named := env.get(variable):
        return Path(named)
    return Path(home, in_home) if (home := env.get("HOME")) else None


def _read(folder: Path | None, name: str) -> JsonObject:
    if folder is None or not (path := folder / name).exists():
        return {}
    try:
        content = path.read_text("utf-8-sig")
        if name == ".env":
            return dict(re.findall(r"""(?m)^(?:export )?(\w+) *= *["']?([^\s"']*)""", content))
        if name.endswith(".toml"):
            return tomllib.loads(content)
        return dict(json.loads(_COMMENT.sub(r"\1", content).strip() or "{}"))
    except (OSError, TypeError, ValueError) as error:
        raise SpawnError(f"the agent's login cannot be read from {path}: {error}") from None


def _only(given: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def _matching(env: Mapping[str, Any], pattern: str) -> dict[str, str]:
    return {name: str(value) for name, value in env.items() if re.fullmatch(pattern, name)}


def to_toml(table: JsonObject, prefix: str = "") -> str:
    """With dotted keys, TOML spells all that agents' settings hold as JSON does."""
    return "".join(
        to_toml(it, f"{prefix}{json.dumps(name)}.")
        if isinstance(it, dict)
        else f"{prefix}{json.dumps(name)} = {json.dumps(it, ensure_ascii=False, default=str)}\n"
        for name, it in table.items()
    )
