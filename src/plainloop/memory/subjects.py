"""What a fact is about. The subject is stored with it, so a change needs a migration."""

import re

from plainloop.words import FILLER, UNSPACED, plain, stem

# The patterns are compiled at their first use, so that a start does not pay for them.
_NEGATION = r"\b(no longer|not|never|(do|does|is|did)n.?t)\b|不再|[不没]"
_ASIDE = r"\bany ?more\b|用户|现在|已经|非常|[我很了]"
# Each of these stands for its like, but having, being and liking a thing are three subjects.
_VERBS = {
    " like ": r"\b((dis)?likes?|loves?|enjoys?|hates?|(am|is) +(an? )?(fan|fond) of)\b"
    r"|喜欢|喜爱|讨厌|爱",
    " having ": r"\b(has|have)\b",
    " being ": r"\b(am|is)\b|'m\b",
}
# What a person has one of at a time, and only where the rest is plainly such a value.
_PROPER = r"[A-Z][\w'-]*(?:,? [A-Z][\w'-]*){0,3}"
_ONE_AT_A_TIME = (
    r"(?i:(?:(?:the )?user(?:'s)?|i|my|我的?|用户的?) ?(?:now |现在)?)(?:"
    rf"((?i:lives? in|name is|timezone is)) {_PROPER}"
    r"|((?i:birthday|address|age) is) (?:\w+ )?\d[\w ,/-]*"
    r"|((?i:favou?rite \w+ is)) \w+(?: \w+)?"
    r"|(住在|名字[是叫]|最喜欢的\w{1,4}是)[^\W\d的楼层里家边舍寓近房村]{2,4}了?"
    r"|(生日是|地址是)\w*\d\w*"
    r")[.。!]?"
)


def subject(fact: str) -> str:
    """Equal for facts that plainly repeat or contradict each other. The model says the rest."""
    single = re.fullmatch(_ONE_AT_A_TIME, fact)
    return claim(f"{next(filter(None, single.groups()))} =" if single else fact)


def denies(fact: str) -> bool:
    return bool(re.search(_NEGATION, plain(fact)))


def claim(fact: str) -> str:
    """What a fact says, whether it affirms that or denies it."""
    text = re.sub(_ASIDE, " ", re.sub(_NEGATION, " ", plain(fact).replace("isn't", "is")))
    for verb, spellings in _VERBS.items():
        text = re.sub(spellings, verb, text)
    # Signs stay, because C and C++ are two things.
    words = re.findall(rf"[{UNSPACED}]|[^\W{UNSPACED}]+|[=+#<>%$€¥]|-(?=\d)", text)
    # A capital letter alone is a name, as in vitamin A, and not an article.
    letters = re.findall(r"(?<=\w )[A-HJ-Z]\b", fact)
    kept = [stem(word) for word in words if word not in FILLER]
    return " ".join(kept + letters) or fact
