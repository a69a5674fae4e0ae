import json

from cache_service.tuning.measure.bench import Bench
from tests.support import PARAPHRASE, STORED

ANSWER = "Refunds are accepted within 30 days of delivery."


def test_a_miss_stores_its_answer_and_answers_stand_in_for_labels(figures, jsonl, monkeypatch):
    stored, store = [], Bench.store
    monkeypatch.setattr(Bench, "store", lambda *given: stored.append(given[3]) or store(*given))
    for answer, wrong in (("You have 30 days to get a refund.", 0), ("Ask within 14 days.", 1)):
        log = jsonl({"query": STORED, "答案": ANSWER}, {"query": PARAPHRASE, "答案": answer})
        result = figures("replay", log)
        assert (result["hits"], result["wrong_hits"], stored[0]) == (1, wrong, ANSWER)


def test_the_report_draws_both_baselines(run, jsonl, tmp_path):
    there, back = "Flights from Paris to Rome <b>", "Flights from Rome to Paris <b>"
    log = jsonl(
        {"query": there, "label": 1, "time": "2025-01-01 00:00"},
        {"query": back, "label": 2, "time": "2025-01-01 01:00"},
        {"query": there, "label": 1, "time": "2025-01-01 02:00"},
        {"query": there, "label": "<b>", "time": "2025-01-01 03:00"},
        {"query": back, "label": 2, "time": "2025-01-03 00:00"},
    )
    result = json.loads(run("replay", log, "--cost", 2, "--report", "r.html", "--json").stdout)
    cosine = result["baselines"]["cosine_only"]
    assert [part["hits"] for part in cosine["over_time"]] == [0, 1, 1, 1, 0]
    assert (cosine["wrong_hits"], result["wrong_hits"]) == (2, 1)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert (page.count("<svg"), page.count("<polyline")) == (3, 9)
    assert "Rome &lt;b&gt;" in page
    assert "must end in .html" in run("replay", log, "--report", "r.pdf", status=2).stderr
