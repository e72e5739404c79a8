import base64
import html
import json
import re
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playcall import harness
from playcall.agents.secrets.redaction import SECRET, Redaction, secrets_in
from playcall.harness import Score, verify_run
from tests.harness.labs import KEY, UNCONFINED, all_text, run_lab, run_one, scripted, shell

redact, leak_in = Redaction().redact_text, Redaction().leak_in
DASHES = "-" * 5
PRIVATE_KEY = (
    f"{DASHES}BEGIN RSA PRIVATE KEY{DASHES}\nMIIE\nabcd\n{DASHES}END RSA PRIVATE KEY{DASHES}"
)
MINIMUMS = {
    "sk-": 20,
    "sk_live_": 16,
    "rk_live_": 16,
    "e2b_": 16,
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), 20),
    "AKIA": 16,
    "AIza": 20,
    "hf_": 30,
    "xoxb-": 20,
    "Bearer ": 24,
    "_authToken=": 20,
}


@pytest.mark.parametrize(("prefix", "length"), MINIMUMS.items())
def test_a_token_is_redacted_from_its_minimum_length(prefix, length):
    assert redact(f"é{prefix}{'A' * length} x") == f"é{SECRET} x"
    short = prefix + "A" * (length - 1)
    assert redact(short) == (prefix + SECRET if prefix == "_authToken=" else short)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"eyJ{'a' * 20}.{'b' * 20}.{'c' * 10}", SECRET),
        ("mongodb+srv://" + "me:pw@db.example.test/x y", f"{SECRET} y"),
        ("https://8080-abc.e2b.test/path y", f"{SECRET} y"),
        (f"a\n{PRIVATE_KEY}\nb", f"a\n{SECRET}\nb"),
        (PRIVATE_KEY[:40], SECRET),
        (f"{PRIVATE_KEY[32:]}\nb", f"{SECRET}\nb"),
        ("(/private/tmp/a/b) /Users/kim/x", "([REDACTED_LOCAL_PATH]) [REDACTED_LOCAL_PATH]"),
        ("cc -I/home/kim/include", "cc -I[REDACTED_RUNTIME_PATH]"),
        ("a task-management-system-overview", None),
        ("src/tmp/x and postgres://db.example.test/x", None),
    ],
)
def test_shapes_and_paths(text, expected):
    assert redact(text) == (expected or text)
    assert bool(leak_in(text)) == bool(expected)


def test_embedded_json_still_parses():
    nested = json.dumps(json.dumps({"path": "/tmp/a/b", "log": f"line\n{KEY}"}))
    assert json.loads(json.loads(redact(nested))) == {
        "path": "[REDACTED_LOCAL_PATH]",
        "log": f"line\n{SECRET}",
    }


@given(st.lists(st.sampled_from([*MINIMUMS, "A" * 16, "/tmp/", "/home/k", " ", "\\n", "://", '"'])))
def test_redacted_text_has_no_leak(parts):
    assert leak_in(redact("".join(parts))) is None


@pytest.mark.parametrize(
    "unit",
    [
        *("eyJ-", "redis://a:", "e2b http://a", "/tmp/\\", "Bearer  ", "key=", "key", "key: |\n "),
        *(
            "- key:\n",
            '", key=',
            "key='",
            "%25",
            "\\",
            "QUJD",
            "4141 ",
            "curl ",
            "<key>",
            "password ",
        ),
    ],
)
def test_megabytes_of_near_misses_are_no_trap(unit):
    assert leak_in(redact(unit * (300_000 // len(unit)))) is None


def test_known_values_go_whatever_their_shape():
    hooks = Redaction(["hunter2", "hunter22", "SECRET", "abc", 'q"uote'])
    assert hooks.redact_text('hunter22 abc q\\"uote') == f"{SECRET} abc {SECRET}"
    assert hooks.redact_text(SECRET) == SECRET


RANDOM = "q7Zx2Lm9Tb4Vw8Kd"
SETTINGS = """\
API_KEYS=«first-one,second-one»
export ACCESS_TOKENS="«plainwords»"
DB_PASSWORD=«swordfish» ./run
PGPASSWORD=«a&b;c!d» psql
GITHUB_TOKEN=«dummy-value»
SERVICE_KEY_2=«RANDOM»
ACCESS_TOKENS: [«RANDOM», «RANDOM»]
ENV API_KEY «RANDOM»
    client-key-data: «RANDOM»
git clone https://kim:«pw»@example.test/x.git
amqp://kim:«p@ss%2Fword»@[::1]:5672
https://kim:«a/b+c»@example.test
https://«RANDOMRANDOM»@example.test/x
https://example.test/x?a=1&access_token=«letmein»&b=2
https://example.test/x?sig=«RANDOM%3D»
//registry.example.test/:_authToken = «abcdefgh»
_authToken = «abcdefghijklmnopqrstuvwx»
_auth	=	«a2ltOnB3»
//registry.example.test/:_password="«c3dvcmRmaXNo»"
machine example.test login kim password «swordfish»
machine example.test⏎  login kim⏎  password «swordfish»
[default]⏎aws_secret_access_key = «RANDOM/RANDOM+x»
password = «swordfish»
db:⏎  password: «swordfish» # ours
  passwd: «123456»
  clientSecret: '«correct horse battery»'
api_keys:⏎  - «first-one»⏎  - "«RANDOM»"
private_key: |⏎  «RANDOM⏎  more»⏎next: 1
- name: DB_PASSWORD⏎  value: «swordfish»
{"apiKey": "«swordfish»", "user": "kim"}
{"access_tokens": ["«first-one»", "«second-one»"]}
{\\"password\\": \\"«swordfish»\\"}
{'token': '«RANDOM»'}
config["Api-Key"] = "«swordfish»"
password: str = "«swordfish»"
connect(user="kim", password="«swordfish»")
Server=db;User Id=kim;Pwd=«RANDOM»;Encrypt=true
<password>«swordfish»</password>
tool --password «hunter2» --api-key=«swordfish» -v
curl -s -u kim:«swordfish» example.test
Authorization: Basic «a2ltOnB3»
x-api-key: «RANDOM»
Cookie: «session=RANDOM»
"""
ORDINARY = """\
token = next(tokens)
    password = candidate
self.api_key = os.environ["API_KEY"]
api_key = settings.API_KEY
def login(user: str, password: str, secret: SecretStr | None = None):
    password: SecretStr
  password: string;
connect(password=password, api_key=key, max_tokens=4096)
if password == "swordfish" or token != other:
MAX_TOKENS = 4096
SORT_KEY=created_at
API_KEY=$API_KEY ./run
token: ${{ secrets.GITHUB_TOKEN }}
password = input("Password: ") + "!"
print("Your password: " + typed + " is weak")
{"token": "identifier", "key": "user_profile_2024", "tokens": ["if", "else"]}
{"password": "Enter your password", "passwordLabel": "Secret"}
api_key_env: OPENAI_API_KEY
fetch(url, {credentials: "include"})
f"https://{user}:{password}@{host}/" and ssh://git@example.test:22/x
http://localhost:3000/@kim and https://example.test/a:b@c
The secret: keep each password short, and the key under the mat.
use --password to give one
3 passed, 1 failed; pass: 3; bypass = enabled
commit 3f2a9c1b7d4e5f60718293a4b5c6d7e8f9012345 is 100% done
aGVsbG8gd29ybGQsIHRoaXMgaXMgbm8gc2VjcmV0
"""


@pytest.mark.parametrize("line", SETTINGS.splitlines())
def test_a_name_gives_a_secret_away_however_it_is_set(line):
    line = line.replace("RANDOM", RANDOM).replace("⏎", "\n")
    text, expected = re.sub("[«»]", "", line), re.sub("«[^»]*»", SECRET, line)
    assert redact(text) == expected
    assert (leak_in(text), leak_in(expected)) == ("a secret", None)


@pytest.mark.parametrize("text", ORDINARY.splitlines())
def test_code_and_prose_stay_as_they_are(text):
    assert redact(text) == text


def wrapped(text, width, sign=""):
    return textwrap.indent(textwrap.fill(text, width, break_on_hyphens=False), sign)


def dump(data):
    rows = ((at, data[at : at + 16]) for at in range(0, len(data), 16))
    return "\n".join(f"{at:08x}: {it.hex(' ', -2):40} {it.decode('latin-1')}" for at, it in rows)


ENCODINGS = {
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "base64url": lambda text: "id_" + base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "wrapped": lambda text: wrapped(base64.b64encode(text.encode()).decode(), 76),
    "in a diff": lambda text: wrapped(base64.b64encode(text.encode()).decode(), 64, "+"),
    "hex": lambda text: wrapped(text.encode().hex(), 60),
    "spaced hex": lambda text: text.encode().hex(" ").upper(),
    "xxd": lambda text: dump(text.encode()),
    "percent": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "form": quote_plus,
    "json": json.dumps,
    "repr": lambda text: repr(text.encode()),
    "unicode": lambda text: "".join(f"\\u{ord(it):04x}" for it in text),
    "html": html.escape,
    "twice": lambda text: quote(base64.b64encode(json.dumps(text).encode()), safe=""),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("secret", [KEY, "hunter2", 'pä&ss "wo/rd\\?>~'])
def test_a_secret_is_found_in_any_encoding_at_any_alignment(encoding, secret):
    hooks, encode = Redaction([] if secret == KEY else [secret]), ENCODINGS[encoding]
    for place in range(64):
        before, after = "." * place, "." * 20
        text = f"Here:\n{encode(f'{before}{secret}{after}')}\n(end)"
        assert hooks.leak_in(text) == "a secret", place
        assert re.fullmatch(
            rf"Here:\n.*{re.escape(SECRET)}.*\n\(end\)", hooks.redact_text(text), re.S
        )
        assert hooks.leak_in(hooks.redact_text(text)) is None
        assert hooks.redact_text(harmless := encode(f"{before}no harm{after}")) == harmless


def test_variables_are_known_by_any_spelling_and_lists_by_each_entry():
    names = "API_KEYS ACCESS_TOKENS apikey npm_config__authToken MYSQL_PWD GH_PAT DB_PASSWORD2"
    assert secrets_in({name: name[::-1] for name in names.split()}) == names[::-1].split()[::-1]
    listed = {"API_KEYS": '["first-one", "second-one"]', "PROXY": "http://kim:p%40ss@example.test"}
    assert secrets_in(listed)[1:] == ["first-one", "second-one", "p%40ss", "p@ss"]
    others = "PWD OLDPWD PATH SSH_AUTH_SOCK KEYBOARD TOKENIZERS_PARALLELISM PYTHON_KEYRING_BACKEND"
    assert secrets_in(dict.fromkeys(others.split(), "value")) == []
    assert Redaction(["test"]).redact_text("pytest test") == f"pytest {SECRET}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sh: 1: exec: /tmp/a/agent.sh: not found", "sh: 1: exec: LOCAL/agent.sh: not found"),
        (
            "No such file: '/Users/kim/x/a.py'\n/Users/kim/x/a.py",
            "No such file: 'LOCAL/a.py'\nLOCAL",
        ),
        ("cannot write to /Users/kim", "cannot write to LOCAL"),
        ("/tmp/errors/a.txt", "LOCAL"),
    ],
)
def test_an_error_keeps_the_name_of_its_file(text, expected):
    assert redact(text) == expected.replace("LOCAL", "[REDACTED_LOCAL_PATH]")


async def test_what_an_agent_or_a_scorer_spills_reaches_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEYS", "first-one,second-one")
    encoded = [ENCODINGS["base64"](it) for it in (f"kim:{KEY}", "xsecond-one")]
    spilt = ["first-one", "https://kim:swordfish@example.test", f"_authToken = {RANDOM}", *encoded]

    class Scorer:
        def score(self, ctx):
            data = {"password": "swordfish", "api_keys": [RANDOM]}
            return Score(namespace="n", status="pass", score=1, summary="Fine.", data=data)

    directory = await run_lab(tmp_path, scripted("\n".join(spilt)), options={"scorer": Scorer()})
    stored = all_text(directory.path)
    assert [it for it in ("first-one", "swordfish", RANDOM, *encoded) if it in stored] == []
    assert f"https://kim:{SECRET}@example.test" in stored
    for leak in *spilt, '{"password": "swordfish"}', ENCODINGS["hex"](KEY):
        for name, text in ("a.txt", leak), ("a.json", json.dumps([leak])), ("a.html", leak):
            (directory.path / name).write_text(text)
            assert verify_run(directory.path).share_safety.status == "blocked", (name, leak)
            (directory.path / name).unlink()


def test_settings_are_not_taken_for_secrets():
    variables = {"MY_API_KEY": "1234", "MAX_TOKENS": "4096", "LANG": "C.UTF-8", "USE_KEY": "true"}
    assert secrets_in(variables) == ["1234"]
    assert secrets_in(variables, provisioned=True) == ["1234", "4096"]


def test_paths_and_prompts(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    hooks = Redaction()
    assert hooks.public_path(f"{tmp_path}/link/a", tmp_path / "real") == "[target-cwd]/a"
    assert hooks.public_path(f"{tmp_path}/real", tmp_path / "link") == "[target-cwd]"
    assert hooks.public_path("/home/kim/a", tmp_path) == "[REDACTED_RUNTIME_PATH]"
    assert hooks.prompt_for_log("abc") == "[persona-prompt sha256:ba7816bf8f01 len:3]"


async def test_planted_secrets_reach_no_file_even_when_split(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_TOKEN", "from-the-host")
    halves = f"printf {KEY[:9]}; sleep 0.05; echo {KEY[9:]}"
    coloured = rf"printf '{KEY[:9]}\033[1m{KEY[9:]}\n'"
    spill = f'{halves}; {coloured}; echo "$GIVEN $HOST_TOKEN"; pwd'
    lab = tmp_path / "lab"
    (lab / "personas").mkdir(parents=True)
    (lab / "personas/p.yaml").write_text(f"summary: My key is {KEY}")
    (lab / "score.py").write_text(f"def score(ctx): raise ValueError('{KEY}')")
    (lab / "spill.sh").write_text(spill)
    agent = {"env": {"GIVEN": "provisioned-value"}}
    directory = await run_lab(
        tmp_path,
        shell(f"({spill}) | tee $GIVEN.txt; cat", id="talks", agent=agent, persona="p"),
        shell(f"({spill}) >&2; exit 1", id="fails", agent=agent),
        cases=[{"id": KEY, "goal": f"Use {KEY}", "check": f"sh {lab}/spill.sh"}],
        title=KEY,
        execution=UNCONFINED,
        review={"scorer": {"ref": "score.py"}},
    )
    assert harness.verify_run(directory.path).share_safety.status == "local_only"
    for patch in directory.path.rglob("changes.patch"):  # It is exact, and so is never shared.
        patch.unlink()
    assert harness.verify_run(directory.path).share_safety.status == "share_ready"
    stored = all_text(directory.path)
    for planted in KEY[:9], KEY[9:], "from-the-host", "provisioned-value", str(tmp_path):
        assert planted not in stored
    assert f"{SECRET}\n{SECRET}\n{SECRET} {SECRET}\n[target-cwd]\n" in stored


async def test_text_is_redacted_before_it_is_cut(tmp_path):
    filler = "x" * 16_360
    check = f"printf '%s %s' {KEY} {filler}"
    row, trace = await run_one(
        tmp_path, scripted(f"{'x' * 99_980} {KEY}"), scenario={"check": check}
    )
    assert row.verdict == "pass"
    assert trace.items[0].text.endswith(f" {SECRET}")
    assert KEY[-12:] not in all_text(tmp_path / "out")


@pytest.mark.parametrize(
    ("filler", "kept"),
    [("word ", ("word " * 20_000)[:-1] + "…"), ("\x1b[00m", f"  {SECRET} end")],
    ids=["plain", "codes"],
)
async def test_no_secret_shows_where_a_huge_text_is_cut(tmp_path, filler, kept):
    (tmp_path / "reply").write_text(f"{filler * 199_998}  {KEY} end")
    _, trace = await run_one(
        tmp_path, shell(f"cat {tmp_path}/reply"), policies={"readable": ["../reply"]}
    )
    assert trace.items[0].text == kept
