from datetime import UTC, datetime

import pytest
from openpyxl import Workbook, load_workbook

from cache_service.core.errors import InvalidInputError
from cache_service.files import tables
from cache_service.tuning.files import export
from cache_service.tuning.files.inputs import read_log, read_pairs
from cache_service.tuning.files.pairs import Pair

EXPECTED = [Pair("退款, 多久", "x", True), Pair("c", "d", False)]


@pytest.fixture
def saved(tmp_path):
    def _save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return _save


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", 'a,b,same\n"退款, 多久",x,1\nc,d,0\n'),
        ("p.CSV", "\ufeffQuestion 1;Question 2;Is_Duplicate\r\n退款, 多久;x;YES\r\nc;d;No\r\n"),
        ("p.csv", 'Our pairs, March\n\nid,b,a,label,\n1,x,"退款, 多久",1.0,\n,,,,\n2,d,c,0.0,\n'),
        ("p.csv", "sep=;\na;b;same\r退款, 多久;x;WAHR\ra;b;same\rc;d;FALSCH"),
        ("p.tsv", "问题1\t问题2\t标签\n退款, 多久\tx\t是\nc\td\t否\n"),
        ("p.json", '[{"a":"退款, 多久","b":"x","same":"Yes."},\n{"a":"c","b":"d","same":false}]'),
        ("p.txt", "sentence1\tsentence2\tlabel\n 退款, 多久 \tx\t１\nc\td\t0\n"),
        ("p.jsonl", '{"A":"退款, 多久","B":"x","Same":"yes"}\r\n\n{"q1":"c","q2":"d","label":0}'),
    ],
)
def test_files_as_people_save_them(saved, name, content):
    assert read_pairs([str(saved(name, content))]) == EXPECTED


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    book = Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Pairs")
    for row in (["March"], [], [None, "A", "B", "Same"], [None, "退款, 多久", "x", True], []):
        sheet.append(row)
    sheet.append([None, "c", "d", 0])
    book.save(path := tmp_path / "p.xlsx")
    assert read_pairs([str(path)]) == EXPECTED
    sheet.append([None, "e", "f", "maybe"])
    book.save(path)
    with pytest.raises(InvalidInputError, match="sheet 'Pairs', row 7: `same` is 'maybe'"):
        read_pairs([str(path)])


def test_quotation_marks_in_an_unquoted_tsv_are_text(saved):
    path = saved("p.tsv", 'a\tb\tsame\n"Dune" by whom\t"open\t1\nc\td\t0\n')
    assert read_pairs([str(path)]) == [Pair('"Dune" by whom', '"open', True), EXPECTED[1]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.csv", 'a,b,same\n"two\nlines",x,1\nc,d,2\n', "line 4: `same` is '2'"),
        ("p.csv", "a,b,same\nc,d,0.5\n", "line 2: `same` is '0.5'"),
        ("p.csv", "a,b,same\nc,,1\n", "line 2: `b` is missing"),
        ("p.csv", "a,b,same\nc,d,\n", "line 2: .*--skip-unlabelled"),
        ("p.csv", "a,b,same\nwell, c,d,1\n", "line 2: has more cells"),
        ("p.csv", 'a,b,same\n"c,d,1\ne,f,0\n', "line 2: has a stray or unclosed"),
        ("p.csv", "a,b,same,lang\nc,d,1,Klingonese\n", "line 2: `lang` is 'klingonese'"),
        ("p.csv", "a,b,label,is_duplicate\nc,d,1,0\n", "could each be the column 'same'"),
        ("p.csv", "c,d,1\n", "no header row"),
        ("p.csv", "a,b,same\n", "has no rows"),
        ("p.csv", "", "has no rows"),
        ("p.csv", "a,b,same\n退款,d,1\n".encode("gbk"), "line 2: .*--encoding"),
        ("p.jsonl", '\n{"a": 1', "line 2: is not valid JSON"),
        ("p.jsonl", "7", "line 1: is not a JSON object"),
        pytest.param("p.jsonl", "[" * 100_000, "line 1: is not valid JSON", id="deep"),
        ("p.jsonl", '{"a": ["x"], "b": "y", "same": 1}', "`a` must be text"),
        ("p.jsonl", '{"a": "\\ud800", "b": "y", "same": 1}', "line 1: `a` contains a lone"),
        ("p.xlsx", "a,b,same", "not a readable xlsx"),
        ("p.xls", "", "save it as"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, name, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read_pairs([str(saved(name, content))])


def test_options_settle_what_is_refused(saved):
    path = saved("p.csv", "a;b;same\n退款, 多久;x;1\ne;f;\nc;d;0\n".encode("gbk"))
    assert read_pairs([str(path)], encoding="gb18030", skip_unlabelled=True) == EXPECTED


def test_a_file_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(InvalidInputError, match="larger than the limit"):
        read_pairs([str(saved("p.csv", "a,b,same\nc,d,1\n"))])


def test_shipped_sets_are_named():
    assert len(read_pairs(["builtin:test", "builtin:outside"])) > 3_000
    with pytest.raises(InvalidInputError, match="those are builtin:fit"):
        read_pairs(["builtin:nope"])


@pytest.mark.parametrize("suffix", export.SUFFIXES)
def test_exported_text_stays_text_and_reads_back(tmp_path, suffix):
    texts = ["=1+1", "-5 度", "@home", "+1", "'=x", "#N/A", "007", 'a;=b,"c"\nd', "bell\x07\u2028x"]
    path = tmp_path / f"out{suffix}"
    path.write_bytes(export.render([{"a": t, "b": "b", "same": True} for t in texts], path))
    assert [pair.a for pair in read_pairs([str(path)])] == texts
    if suffix == ".xlsx":
        assert {cell.data_type for cell in load_workbook(path).active["A"]} == {"s"}
    elif suffix != ".jsonl":
        assert path.read_text("utf-8-sig").splitlines()[1].startswith('"\'=1+1"')


@pytest.mark.parametrize(
    "time", ["2025-03-01T09:05:00Z", "2025-03-01 17:05+08:00", "2025/3/1 9:05", "1740819900000"]
)
def test_log_times(saved, time):
    log = read_log(saved("l.csv", f"Timestamp,Question\n2026-01-01,late\n{time},early\n"))
    assert [request.question.query for request in log] == ["early", "late"]
    assert log[0].time == datetime(2025, 3, 1, 9, 5, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "row", ["q;01/02/2025;1", "q;45730.375;1", "q;2025-01-02;1,234", "q;2025-01-02;nan"]
)
def test_ambiguous_times_and_costs_are_refused(saved, row):
    with pytest.raises(InvalidInputError, match=r"line 2: `(time|cost)` is"):
        read_log(saved("l.csv", f"query;time;cost\n{row}\n"))


def test_log_costs_and_labels_as_typed(saved):
    log = read_log(saved("l.csv", "query;cost;intent\nq;0,002;Refund\nq;1,25 €;refund\nq;$２;\n"))
    assert [(r.cost, r.label) for r in log] == [(0.002, "refund"), (1.25, "refund"), (2, None)]
