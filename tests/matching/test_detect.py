import pytest

from cache_service.matching.detect import detect_language


@pytest.mark.parametrize(
    ("query", "languages", "default", "expected"),
    [
        ("How long does shipping take?", (), "en", "en"),
        ("refund deadline", (), "en", "en"),
        ("refund deadline", (), "zh", "en"),
        ("可以退款的期限", (), "en", "zh"),
        ("可以换货的期限", (), "zh-Hant", "zh"),
        ("可以換貨的期限", (), "en", "zh-Hant"),
        ("可以退款的期限", (), "zh-Hant", "zh-Hant"),
        ("可以換貨的期限", ("en", "zh"), "en", "zh"),
        ("kubectl get pods -n default 报错", (), "en", "zh"),
        ("What does 退款 mean in a contract?", (), "en", "en"),
        ("返品の期限はいつですか", (), "en", "ja"),
        ("返品期限", ("ja", "en"), "en", "ja"),
        ("환불 기한이 언제인가요", (), "en", "ko"),
        ("Wie lange dauert der Versand?", (), "en", "de"),
        ("Wie lange dauert der Versand?", ("en", "zh"), "en", "en"),
        ("¿Cómo cambio mi contraseña?", (), "en", "es"),
        ("12345", (), "fr", "fr"),
        ("12345", (), "zh", "zh"),
    ],
)
def test_detection(query, languages, default, expected):
    assert detect_language(query, languages, default) == expected
