"""Telling one provider's account from another, without keeping what it logs in with."""

import hashlib
import os

import attrs

from playcall.agents.programs.executable import environment
from playcall.agents.programs.logins import find_login
from playcall.agents.secrets.redaction import secrets_in
from playcall.agents.spec import AgentSpec
from playcall.ports.errors import SpawnError


def account_of(spec: AgentSpec) -> str:
    """A short digest that is the same for agents with one login at one address.

    A login that renews its tokens gets a new digest. That only costs a refused call, whereas one
    digest for two accounts would keep an agent from working.
    """
    return hashlib.sha256(repr(_login_facts(spec)).encode()).hexdigest()[:16]


def _login_facts(spec: AgentSpec) -> object:
    if spec.takes("base_url"):
        return spec.endpoint.rstrip("/"), os.environ.get(spec.key_variable or "")
    if not spec.takes("command"):
        return spec
    env = environment(spec)
    try:
        login = find_login(attrs.evolve(spec, env={}, pass_env=()), env)
    except SpawnError:
        login = None
    if login and login.hosts:
        return spec.argv, sorted(login.env.items()), sorted(login.files.items()), login.hosts
    return spec.argv, sorted(spec.env.items()), sorted(secrets_in(env)), env.get("HOME")
