"""Text as search terms, and the subject of a fact. Both are stored: a change needs a migration."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

MAX_TERMS = 64  # of a query

# Scripts that put no space between words: Thai, kana, Chinese characters and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_RUN = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_FILLER_WORDS = """
    a an the i me my mine am is are was were be been do does did has have had of s t m
    user users really very much also too now that this it to"""
_OTHER_COMMON_WORDS = """
    and or but in on at for from with by about as you your we our what which who where when how
    why can could should would will please tell know any some there
    我 你 他 她 它 们 的 了 是 在 有 和 吗 呢 吧 么 什 怎 哪 这 那 个 请 用 户
    用户 什么 怎么 我的 我们"""
_FILLER = set(_FILLER_WORDS.split())
_COMMON = _FILLER | set(_OTHER_COMMON_WORDS.split())
_NEGATION = re.compile(r"\b(no longer|not|never|(do|does|is|did)n.?t)\b|不再|[不没]")
_ASIDE = re.compile(r"\bany ?more\b|用户|现在|已经|非常|[我很了]")
# Each of these stands for its like, but having, being and liking a thing are three subjects.
_VERBS = {
    " like ": r"\b((dis)?likes?|loves?|enjoys?|hates?|(am|is) +(an? )?(fan|fond) of)\b"
    r"|喜欢|喜爱|讨厌|爱",
    " having ": r"\b(has|have)\b",
    " being ": r"\b(am|is)\b|'m\b",
}
# What a person has one of at a time, and only where the rest is plainly such a value.
_PROPER = r"[A-Z][\w'-]*(?:,? [A-Z][\w'-]*){0,3}"
_ONE_AT_A_TIME = re.compile(
    r"(?i:(?:(?:the )?user(?:'s)?|i|my|我的?|用户的?) ?(?:now |现在)?)(?:"
    rf"((?i:lives? in|name is|timezone is)) {_PROPER}"
    r"|((?i:birthday|address|age) is) (?:\w+ )?\d[\w ,/-]*"
    r"|((?i:favou?rite \w+ is)) \w+(?: \w+)?"
    r"|(住在|名字[是叫]|最喜欢的\w{1,4}是)[^\W\d的楼层里家边舍寓近房村]{2,4}了?"
    r"|(生日是|地址是)\w*\d\w*"
    r")[.。!]?"
)


def _plain(text: str) -> str:
    """Without differences of case, width or accent."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", bare)


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    from snowballstemmer.english_stemmer import EnglishStemmer

    return str(EnglishStemmer().stemWord(word))


def _pieces(text: str, *, query: bool) -> Iterator[str]:
    for run in _RUN.finditer(_plain(text)):
        if not (characters := run[1]):
            yield run[0][:64]
            if not query and (versioned := re.fullmatch(r"([a-z]{3,64})\d+", run[0])):
                yield versioned[1]  # Python3 is found by Python
            continue
        yield from (characters[at : at + 2] for at in range(len(characters) - 1))
        if not query or len(characters) != 2:  # two alone are one word, and half of it is no match
            yield from characters


def terms(text: str) -> set[str]:
    return {_stem(piece) if piece.isascii() else piece for piece in _pieces(text, query=False)}


def query_terms(query: str) -> list[str]:
    """Common words count only where there are no others. Of a long query, its two ends count."""
    ends = query if len(query) <= 2000 else f"{query[:1000]} {query[-1000:]}"
    pieces = list(dict.fromkeys(_pieces(ends, query=True)))
    pieces = [piece for piece in pieces if piece not in _COMMON] or pieces
    if len(pieces) > MAX_TERMS:
        pieces[MAX_TERMS // 2 : -MAX_TERMS // 2] = []
    return list(dict.fromkeys(_stem(piece) if piece.isascii() else piece for piece in pieces))


def subject(fact: str) -> str:
    """Equal for facts that plainly repeat or contradict each other. The model says the rest."""
    single = _ONE_AT_A_TIME.fullmatch(fact)
    return claim(f"{next(filter(None, single.groups()))} =" if single else fact)


def denies(fact: str) -> bool:
    return bool(_NEGATION.search(_plain(fact)))


def claim(fact: str) -> str:
    """What a fact says, whether it affirms that or denies it."""
    text = _ASIDE.sub(" ", _NEGATION.sub(" ", _plain(fact).replace("isn't", "is")))
    for verb, spellings in _VERBS.items():
        text = re.sub(spellings, verb, text)
    # Signs stay, because C and C++ are two things.
    words = re.findall(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[=+#<>%$€¥]|-(?=\d)", text)
    # A capital letter alone is a name, as in vitamin A, and not an article.
    letters = re.findall(r"(?<=\w )[A-HJ-Z]\b", fact)
    kept = [_stem(word) if word.isascii() else word for word in words if word not in _FILLER]
    return " ".join(kept + letters) or fact
