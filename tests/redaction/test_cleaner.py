"""Which parts of a text are secrets."""

import json
import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from upstreamer.harness.shared import credentials
from upstreamer.redaction.cleaner import Cleaner

HEX = "0a1b2c3d4e5f60718293a4b5c6d7e8f901234567"
# In these, each secret stands between « and ».
IN_ANY_TEXT = [
    "password=«Tr0ub4dor&3xyz» next",
    "password=«correcthorse» PGPASSWORD=«1234» db_pass=«x1»",
    """{"password": "«two words»", 'clientSecret': '«abcdefg»'}""",
    r"""{\"password\": \"«hunter»\"}""",
    'DB_PASSWORD: str = "«hunter»"; os.environ["HF_TOKEN"] = "«hunter»"',
    f'os.environ.setdefault("WANDB_APIKEY", "«{HEX}»")',
    "train.py --token «hunter» --hub-token «7c1d9e0f» --wandb-api-key=«abcdef» --lr 3",
    "['train.py', '--password', '«hunter»', '--lr']",
    f"wandb_api_key ............ «{HEX}»",
    f"| hf_token | «{HEX}» |   api_key        «{HEX}»",
    f"API key: «{HEX}», key=«{HEX}» token=«abc123def456»",
    "AWS_SECRET_ACCESS_KEY=«/Jalr/K7MDENG/bPxRfiCYEXAMPLEKEY+abcdefg»",
    "Authorization: Bearer «abc123def456ghi» and 'authorization': 'Basic «bWU6aHVudGVy»'",
    "--hub.token «abc123» PGPASSWORD=«a.b.c» psql password=«{ab1}x»",
    "gs://«acme/Project X/run»/m.pt arn:aws:s3:::«acme»/x get(Bucket='«acme»')",
    "train.py --token \\\n    «hunter» \\\n--password \\\n«hunter» --lr 3",
    "password=«Tr0ub(4dor)x» PGPASSWORD=«aB3x[1]y» get(url, auth=('me', '«hunter»'))",
    r"https://e.org/m?sv=1\u0026sig=«abc» https://e.org/?to=https%3A%2F%2Fe.org%3Fsig%3D«abc»",
    "--s3-bucket «acme» S3_BUCKET=«acme» gcs_bucket='«acme»' hf://buckets/«acme/run»/m.pt",
    "Cookie: «session=abc; id=1»",
    "https://e.org/m.pt?X-Amz-Credential=«a%2Fb»&X-Amz-Expires=60&X-Amz-Signature=«aa11»",
    "https://e.org/m.pt?sv=2024&sig=«a%3D» https://e.org/?Key-Pair-Id=«K2»&Signature=«a~b_»",
    "s3://«acme-bucket/run7»/ckpt gs://«acme» 'abfss://«c@acme.dfs.core.windows.net»/x'",
    "postgres://«me:p@ss»@db/x redis://«:a/b#c»@db:6379 git+https://«me:pw»@e.org/r@v1",
    f"curl -s -u me:«hunter» e.org; wandb login «{HEX}»; docker login -u me -p «hunter»",
    f"«ghp_{'a1' * 18}». «hf_{'aB' * 17}» «sk-ant-{'a1' * 20}» «eyJhbGciOiJI.eyJzdWIiOiIx.c2ln»",
    f"«AKIA{'A1' * 8}» «sk_live_{'a1' * 12}» «SG.{'a' * 22}.{'b' * 43}» «glrt-{'a1' * 10}»",
    "«-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4\n\nMIIE\n-----END RSA PRIVATE KEY-----» ok",
]
IN_LOGS = [
    "wandb_api_key     «abcdefghij»",
    "Namespace(password=«hunter», lr=3) password: «correcthorse»",
    "GET https://«acme.s3.us-east-1.amazonaws.com/run7»/m.pt",
]
ORDINARY = [
    "eos_token: 128001 tokens: 4096 max_tokens=5 pad_token='<|pad|>' eos_token ....... </s>",
    "--tokenizer x --tokenizer-path a/b --eos-token END --moe-token-dispatcher-type alltoall",
    "token=hello next_token=1234 time per token: 12.345ms token: torch.float32",
    "Missing key: layers.0.attention.wq.weight key='optimizer_state_dict' --input-key text",
    f"commit {HEX} sha256:{HEX} cache_key={HEX} KeyError: '{HEX}' hit for key {HEX}",
    "forward pass: 12ms bypass=all author: someone monkey=12345678a PWD=here",
    "TOKENIZERS_PARALLELISM=false HF_TOKEN=$HF_TOKEN HF_TOKEN_PATH=a/b password=None password=***",
    "[--token TOKEN] argument --token: expected one argument; give --token to it",
    "connect(password=args.password, token=os.environ['T'], api_key=load_key())",
    "password=b64decode(text) bucket=3 bucket_cap_mb=25 s3_bucket=args.bucket auth=(user, word)",
    "the password is wrong; getpass('Password: ') f'password={password}' s3://{bucket}/x",
    'http://[::1]:80/a@b http://host:80/a@b ssh://git@e.org/r {"u":"http://h","m":"a@b"}',
]


def split(example):
    text = example.replace("«", "").replace("»", "")
    pieces = [piece.partition("»")[2] for piece in example.split("«")[1:]]
    return text, "<withheld>".join([example.partition("«")[0], *pieces])


@pytest.mark.parametrize("example", IN_ANY_TEXT + IN_LOGS)
def test_each_shape_is_removed_and_its_surroundings_stay(example):
    (text, expected), cleaner = split(example), Cleaner()
    assert cleaner.printed(text) == cleaner.printed(expected) == expected
    assert cleaner.written(text if example in IN_ANY_TEXT else expected) == expected


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_output_stays(text):
    assert Cleaner().printed(text) == Cleaner().written(text) == text


def test_code_that_only_names_a_secret_stays():
    code = "def f(password: str, token=token):\n    self.api_key = api_key\n    g(password=pw2)"
    assert Cleaner().written(code) == code


def test_a_known_value_is_found_however_it_is_printed_also_by_its_fingerprint():
    values = credentials.values_in_variables(
        {
            "WANDB_APIKEY": HEX,
            "DB": "pg://me:it%27s%20me@db",
            "MAX_TOKENS": "40964096",
            "A_KEY": "1",
        }
    )
    text, expected = split(f"«{HEX}» '«{HEX[:12]}»...«{HEX[-12:]}»' «it's me» 40964096 1")
    assert Cleaner(values).printed(text) == expected
    assert Cleaner((), credentials.fingerprints(values)).printed(text) == expected
    assert Cleaner().printed("password=\x1b[32m'abc'\x1b[0m") == "password='<withheld>'"


# The surroundings have no capital, so they cannot hold the secret by chance.
SURROUNDINGS = st.text(string.ascii_lowercase + string.digits + string.punctuation + " \n")
TOKENS = st.text(string.ascii_letters + string.digits, min_size=6, max_size=60).map("Q7{}".format)
PASSWORDS = st.text(min_size=4, max_size=40).map("Q7{}Z".format)


@given(TOKENS, SURROUNDINGS, SURROUNDINGS)
@pytest.mark.parametrize(
    "shape", ["password={}", "--token {}", '"api_key": "{}"', "https://me:{}@db/x", "/m?sig={}"]
)
def test_a_named_secret_is_removed_whatever_lines_are_around_it(shape, secret, before, after):
    text = f"{before}\n{shape.format(secret)}\n{after}"
    assert secret not in Cleaner().printed(text)


@given(PASSWORDS, SURROUNDINGS, SURROUNDINGS)
@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda value: quote(value, safe="")])
def test_a_known_value_is_removed_in_any_spelling_and_place(spell, secret, before, after):
    text = before + spell(secret) + after
    by_value = Cleaner([secret]).printed(text)
    assert "Q7" not in by_value
    assert Cleaner((), credentials.fingerprints([secret])).printed(text) == by_value


@given(st.lists(st.text(max_size=12), max_size=4), TOKENS)
def test_arguments_keep_their_number_and_lose_the_secret(others, secret):
    cleaned = Cleaner().arguments(["--password", secret, *others])
    assert (len(cleaned), cleaned[:2]) == (len(others) + 2, ["--password", "<withheld>"])
