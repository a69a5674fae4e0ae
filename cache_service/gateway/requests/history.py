"""Whether, by its grammar, a later question stands apart from the turns before it.

The patterns are closed classes of words: pronouns, connectives, question words. Whether two turns
are about the same thing is for `matching/continuity.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import regex

from cache_service.gateway.requests import courtesies
from cache_service.matching import lexicon

MAX_TURNS = 24
_MAX_CHARS = 400


def _pattern(english: str, chinese: str) -> regex.Pattern[str]:
    return regex.compile(rf"\b(?:{english})\b|{chinese}", regex.IGNORECASE)


_ASKS = _pattern(
    r"^(?:how|what|when|where|which|why|who|whose|whats|hows|can|could|do|does|is|are|will|would"
    r"|should|may|must|am|has|have|any)|^(?:tell me|i(?:'d| would)? (?:like|want) to know)",
    r"\?$|[吗嗎么麼]$|怎[么麼样樣]|如何|什[么麼]|多[少久长長大]|哪|[几幾][点點天个個年次]|啥|咋|是否|能否"
    r"|可否|(\p{Han})[不没沒]\1|介[绍紹]",
)
_LEAD_IN = regex.compile(
    r"^(?:(?:hi|hello|hey|ok(?:ay)?|thanks|thank you|great|cool|got it|please|by the way|btw|also"
    r"|(?:one more|another|a different|different|unrelated|new|next|last|quick) (?:question|thing)"
    r"|separately)\b[\s,.:!-]*"
    r"|(?:[您你]好|好的|[谢謝]{2}|明白了?|另外|[对對]了|[顺順]便|[请請][问問]|我?[还還]?想?再?[问問](?:一?下)?"
    r"(?:一?[个個][问問][题題])?(?=[\s,:下])|我?[还還]?想[问問](?:一?下)?|[还還]有一?[个個][问問][题題]"
    r"|[换換]一?[个個][问問][题題])下?[\s,.:!。]*)+",
    regex.IGNORECASE,
)
_REFERS = _pattern(
    r"^(?:and|but|or|so|then|what about|how about|what if|why not|even|only)"
    r"|it(?!(?:'s| is)? (?:possible|ok|okay|safe|free|necessary) to"
    r"|(?: usually)? (?:take|cost)s? (?:to|for))"
    r"|its|this|that|these|those|they|them|their|he|she|him|her|his|ones?(?!-)|such|same|else|other"
    r"|others|another|instead|too|also|either|both|again|still|then|former|latter|above|previous"
    r"|earlier|later|sooner|afterwards|next|more|less|cheaper|faster|better|extra"
    r"|the (?:first|second|third)"
    r"|the last|mentioned|said|just|mean|example|alternatives?|difference|exceptions?|here|as well"
    r"|(?<!\b(?:is|are) )there(?! (?:is|are)\b)",
    r"^(?:那|然[后後]|但|可是|所以|[还還]|如果|要是|不是)|(?<!(?:怎[么麼]|如何|什[么麼]|多[少久]|哪|[几幾]).*)呢\W*$"
    r"|[它他她这這那该該此]|其[他它余中]|[别別]的|上[面述]|前[面者]|[后後]者|[刚剛][才刚剛]|之[前后後]|第[一二三四五\d]"
    r"|最[后後]|一[样樣]|同[样樣]|也|[还還][是有能要]|再|更(?![改换換新衣])|[详詳][细細]|具[体體]|例子|[区區][别別]"
    r"|例外|[继繼][续續]|一[点點]|[两兩][个個者种種]|都",
)
_STATES = _pattern(
    r"(?<!\b(?:do|can|could|should|would|will|may|must|shall|am|are) )(?<!\b(?:how|where|when) )"
    r"(?:i|we)(?! (?:would )?(?:like|want) to know|'d like to know)|i'm|im|i've|we're|as an?|since"
    r"|because|if|unless|although|without|mine|our"
    r"|my (?:\w+ ){0,2}(?:is|was|has|are|were|\w+n't|broke|arrived)",
    r"我[们們]?(?:是|在|有|住|用|[买買]|已|[刚剛]|[没沒]|不|家|今年|人在)|我的.*[了是]|已[经經]|作[为為]|因[为為]|如果"
    r"|要是|[没沒]有(?<!有[没沒]有)|\p{Han}了\p{Han}|\d+ ?[岁歲]",
)
_INSTRUCTS = _pattern(
    r"(?:can|could|would|will) (?:you|u)(?! (?:please )?(?:tell me|help|let me know))|from now on"
    r"|answers?|repl(?:y|ies)|respond|responses?|speak|talk|pretend|call me",
    r"回答|回[复覆]|以[后後]|接下[来來]|[讲講说說]|[称稱]呼|叫我|扮演|假[装裝设設]|[简簡][短洁潔单單]|[语語][气氣]"
    r"|(?<![区區特分性类類级級告识識])[别別]|不要",
)
_KNOWS_ASKER = _pattern(
    r"i (?:can )?see (?:that )?your?|(?:looks|seems) like you|(?:since|as|because) you(?:'re| are)"
    r"|you(?:'re| are) (?:on|an?|in)|your \w+ (?:shows|was|has been)|from now on|i(?:'ll| will) "
    r"(?:answer|reply|respond)",
    r"[查看]到[您你]|[您你](?:是|目前|[当當]前)|[为為][您你]查",
)
_CLAUSES = regex.compile(r"[,;]")


@dataclass(frozen=True, slots=True)
class Turn:
    by_user: bool
    text: str | None
    """None if it holds more than text."""


def opening(turns: Sequence[Turn]) -> tuple[int, list[str]]:
    """How many turns at the start are only courtesies, and the names in them."""
    names: list[str] = []
    for count, turn in enumerate(turns):
        if turn.text is None or (found := courtesies.names_in_courtesy(turn.text)) is None:
            return count, names
        names += found
    return len(turns), names


def unrelated_by_grammar(turns: Sequence[Turn], question: str) -> list[str] | None:
    """The user's earlier questions; or None if a turn bears on this one, or it refers back."""
    if len(turns) > MAX_TURNS or not _stands_alone(question):
        return None
    earlier = []
    for turn in turns:
        if turn.text is None or _is_chinese(turn.text, question) != _is_chinese(question, question):
            return None
        if not turn.by_user:
            if _KNOWS_ASKER.search(turn.text[: 10 * _MAX_CHARS]):
                return None
            continue
        asked = _content(turn.text) if len(turn.text) <= _MAX_CHARS else None
        if asked is None or not all(map(_only_asks, asked)):
            return None
        earlier += asked
    return None if turns and _awaits_reply(turns[-1]) else earlier


def _is_chinese(text: str, question: str) -> bool:
    """Whether it is mostly Chinese. Text with no words is in the question's language."""
    text = text[:_MAX_CHARS]
    han, latin = len(regex.findall(r"\p{Han}", text)), len(regex.findall(r"\p{Latin}{2,}", text))
    if bool(han) == bool(latin):
        return bool(lexicon.HAN.search(question))
    return bool(han)


def _content(text: str) -> list[str]:
    """Its sentences, without courtesies."""
    said = (s for s in courtesies.sentences(text) if courtesies.names_in_courtesy(s) is None)
    return [rest for sentence in said if (rest := _LEAD_IN.sub("", sentence))]


def _stands_alone(question: str) -> bool:
    if len(question) > _MAX_CHARS or len(said := _content(question)) != 1:
        return False
    # The patterns know two languages, and would find no reference in any other.
    return bool(_ASKS.search(said[0])) and _is_known(said[0]) and not _REFERS.search(said[0])


def _only_asks(sentence: str) -> bool:
    """Whether it is a general question, which gives no fact about the user and no instruction."""
    if (
        _STATES.search(sentence)
        or _INSTRUCTS.search(sentence)
        or courtesies.names_language(sentence)
    ):
        return False
    clauses = [clause.strip() for clause in _CLAUSES.split(sentence) if clause.strip()]
    return _is_known(sentence) and all(_ASKS.search(clause) for clause in clauses)


def _is_known(sentence: str) -> bool:
    if regex.search(r"[\p{L}--\p{Han}--\p{Latin}]", sentence, regex.V1):
        return False
    words = lexicon.words(sentence)
    common = sum(lexicon.frequency(word) > 4 for word in words)
    return bool(lexicon.HAN.search(sentence)) or 2 * common > len(words)


def _awaits_reply(turn: Turn) -> bool:
    """Whether the new message may continue the user's own, or answer what the bot has asked."""
    if turn.by_user:
        return True
    last = courtesies.sentences((turn.text or "")[-_MAX_CHARS:])[-1:]
    return any(s.endswith("?") and courtesies.names_in_courtesy(s) is None for s in last)
