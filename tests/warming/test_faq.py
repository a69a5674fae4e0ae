import datetime
import io

import pytest
from openpyxl import Workbook

from cache_service.core.errors import InvalidInputError
from cache_service.files.faq import read_faq
from tests.support import STORED, post
from tests.warming.samples import cached, request, revise
from tests.warming.test_lost import lost

ANSWER = "Refunds are accepted within 30 days of delivery."
ONE, TWO = "too late to send it back?", "money back cutoff"


def read(text, name="faq.csv"):
    data = text if isinstance(text, bytes) else text.encode()
    return [(item.query, item.answer, item.wordings) for item in read_faq(name, data).items]


def workbook(*rows, merged=()):
    book, file = Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "Question,Answer,Wordings\n{q},{a},{1} | {2}",
        'Our FAQ\n\nID;QUESTION*;Answer;Similar questions\n7;{q};{a};"- {1}\n- {2}"\n;;;',
        "标准问题（必填）,答案,相似问（用；分隔）\n{q},{a},{1}；{2}",
        "问题\t相似问1\t相似问二\t回复\n{q}\t{1}\t{2}\t{a}",
        "Question 1,Question 2,Question 3,Answer\n{q},{1},{2},{a}",
        "Q,A,Alternatives,\n{q},{a},{1},{2}",
        "question,answer\n{q},{a}\n{1},{a}\n{2},{a}\n{q},{a}",
        "question,answer,wording\n{q},{a},{1}\n,,{2}",
        "question,answer,wording\n{q},{a},{1}\n{q},,{2}",
        'question,answer,wordings\n"{q}\n{1}",{a},"[""{2}""]"',
    ],
)
def test_every_layout_gives_the_same_answer_and_wordings(text):
    assert read(text.format(None, ONE, TWO, q=STORED, a=ANSWER)) == [(STORED, ANSWER, [ONE, TWO])]


def test_merged_cells_and_columns_past_the_header():
    rows = ["FAQ"], ["问题", "答案", "相似问"], [STORED, ANSWER], [ONE], ["Days?", 30, "a", "b"]
    found = read(workbook(*rows, merged=["B3:B4"]), "faq.xlsx")
    assert found == [(STORED, ANSWER, [ONE]), ("Days?", "30", ["a", "b"])]
    with pytest.raises(InvalidInputError, match=r"row 4.*has no answer"):
        read(workbook(*rows), "faq.xlsx")
    with pytest.raises(InvalidInputError, match="format the cell as text"):
        read(workbook(["Q", "A"], ["When?", datetime.date(2025, 3, 1)]), "faq.xlsx")


def test_rows_stay_apart_for_a_bare_yes_or_another_scope():
    assert len(read("question,answer\nDo you ship abroad?,Yes.\nIs it vegan?,Yes.")) == 2
    faq = read_faq(
        "f.csv", f"Q,A,Scope,Owner\n{STORED},{ANSWER},hr,Al\n{STORED},{ANSWER},,".encode()
    )
    assert [item.fields for item in faq.items] == [{"scope": ["hr"]}, {}]
    assert faq.unused == ["Owner"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,answer,scpoe\na?,b,hr", "name it 'scope'"),
        ("question,answer,wordings\na?,b,x\nc?,d,x", "another answer than faq.csv, line 2"),
        ("question,answer\na?,b\n,c", "line 3.*has no question"),
        ("question,answer,documents\na?,b,terms", "ID=VERSION"),
        ("question,answer,ttl\na?,b,3.600", "write seconds"),
        ("a?,b\nc?,d", "no header row"),
    ],
)
def test_a_doubtful_file_is_refused(text, message):
    with pytest.raises(InvalidInputError, match=message):
        read(text)


async def test_wordings_are_warmed_lost_and_warmed_again(warm, acme, tmp_path):
    file = tmp_path / "faq.csv"
    text = f"问题,答案,相似问,documents,备注\n{STORED},{ANSWER},{ONE}|{TWO},terms=1,旧"
    file.write_bytes(text.encode("gb18030"))
    result = await warm.run("warm", file, "--encoding", "gb18030")
    assert (result.exit_code, "备注" in result.stderr) == (0, True)
    assert (await post(acme, "lookup", query=TWO))["answer"] == ANSWER

    await revise(acme, "terms", "2")
    assert not (await post(acme, "lookup", query=TWO))["hit"]
    [line] = await lost(warm)
    assert (line["query"], line["wordings"]) == (STORED, [TWO, ONE])
    assert (await warm([line | {"answer": "14 days."}])).counts == {"stored": 1}
    assert (await post(acme, "lookup", query=TWO))["answer"] == "14 days."


async def test_wordings_of_a_request_cost_no_call(warm, provider, chat):
    provider.next(text=ANSWER)
    assert (await warm([request("chat", STORED) | {"wordings": [ONE]}])).counts == {"stored": 1}
    assert (await cached(chat, ONE), await cached(chat, "cutoff")) == (ANSWER, None)
    assert (await warm([request("chat", STORED) | {"wordings": ["cutoff"]}])).counts == {
        "cached": 1
    }
    assert (await cached(chat, "cutoff"), len(provider.calls)) == (ANSWER, 1)
    assert "must be a list" in (await warm([{"query": "a", "answer": 1, "wordings": "b"}])).stderr


async def test_the_store_command_takes_wordings(warm, acme):
    await warm.run("store", STORED, ANSWER, "--wording", ONE, "--wording", TWO)
    assert (await post(acme, "lookup", query=TWO))["reason"] == "exact"
