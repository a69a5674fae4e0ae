import pytest

from cache_service import SetupError
from cache_service.settings.root import load_settings


@pytest.fixture
def load(tmp_path):
    def _load(text, **options):
        (tmp_path / "cache.toml").write_text(text, encoding="utf-8")
        return load_settings(tmp_path / "cache.toml", **options)

    return _load


def test_with_no_settings_there_is_one_keyless_tenant():
    settings = load_settings()
    assert (list(settings.tenants), settings.keyless) == (["default"], True)


def test_flags_override_variables_and_variables_the_file(load, monkeypatch, tmp_path):
    monkeypatch.setenv("CACHE_SERVICE_TENANTS__ACME__TTL", "60")
    monkeypatch.setenv("CACHE_SERVICE_STORAGE__DATA_DIR", "elsewhere")
    text = '\ufeff[tenants.acme]\r\napi_keys = ["k"]\r\nttl = 5\r\nlanguages = ["zh-TW", "EN"]'
    settings = load(text, data_dir=tmp_path)
    rules = settings.tenants["acme"].rules
    assert (rules.ttl, rules.languages, rules.default_language) == (
        60,
        ("zh-Hant", "en"),
        "zh-Hant",
    )
    assert (settings.storage.data_dir, settings.keyless) == (tmp_path, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[tenants.acme]\napi_key = "hunter2"', "tenants.acme.api_key: is not a setting"),
        ('[tenants.acme]\napi_keys = "hunter2"', "tenants.acme.api_keys"),
        ('[tenants.acme]\napi_keys = ["hunter2 "]', "tenants.acme.api_keys.0"),
        ('[tenants.acme]\nwebhook_secret = "hunter2!"', "tenants.acme.webhook_secret"),
        ("[tenants.acme]\nttl = -1", "tenants.acme.ttl"),
        ('[tenants.acme]\nlanguages = ["english"]', "tenants.acme.languages.0"),
        ('[tenants.a]\napi_keys = ["hunter2"]\n[tenants.b]\napi_keys = ["hunter2"]', "tenants.b"),
        ('[[tenants.a.restricted_keys]]\nkey = "hunter2"\nroles = ["root"]', "roles"),
        ('_env_file = "x"', "_env_file: is not a setting"),
        ("[storge]", "storge: is not a setting"),
        ("[models\n", "line 1"),
    ],
)
def test_a_bad_file_names_the_key_and_shows_no_secret(load, text, cause):
    with pytest.raises(SetupError, match=cause) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"absent\.toml"):
        load_settings(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ('question = "("\naction = "exact"', "not a regular expression"),
        ('action = "exact"', "needs a question"),
        ('model = "gpt"', "needs an action"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(tmp_path, rule, cause):
    path = tmp_path / "cache.toml"
    path.write_text(f'[tenants.a]\napi_keys = ["k"]\n[[tenants.a.rules]]\n{rule}')
    with pytest.raises(SetupError, match=cause):
        load_settings(path)
