"""Texts on which tokenizers tend to disagree."""

import random

FRAGMENTS = [
    *("Hello", " world", "the", " The", "a", "ab", "x_y", "naïve", "Tromsø", "HTTPServer"),
    *("'s", "'S", "'ſ", "'LL", "'re", "don't", "’s", "'", "K", "İ", "ß", "ǅ", "ﬆ"),
    *("0", "7", "42", "1234567", "3.14", "½", "²", "Ⅷ", "٣٤٥", "１２"),
    *(" ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", "\r", " \n ", "\v", "\f", "\x1c", "\x85"),
    *("\xa0", "\u1680", "\u180e", "\u2003", "\u200b", "\u2028", "\u2029", "\u3000", "\ufeff"),
    *(".", "...", "!?", "/", "-", "_", "();", "\\", '"', "<", ">", "<|", "|>", "$", "\0", "\x7f"),
    *("雪", "日本語の文", "한국어", "\u1100\u1161\u11a8", "가\u11a7"),
    *("привет", "مرحبا", "हिन्दी", "ไทย"),
    *("e\u0301", "\u0301", "a\u0323\u0307", "a\u0307\u0323", "\u212b", "\u0958", "ﬁ", "\ufdfa"),
    *("🦀", "👩\u200d👩\u200d👧", "👍🏽", "🇳🇴", "❤\ufe0f", "\u202e", "\xad", "𝔘", "𠀀"),
    *("\ufffd", "\uffff", "\ue000", "\U000e0041", "\U0010ffff", "▁", "▁▁", "Ġ", "<0x41>"),
]


def hard_texts(count, extra=()):
    """Each fragment alone, then `count` random mixtures. `extra` fragments come up often."""
    chance = random.Random(0)
    pool = FRAGMENTS + [*extra, " "] * 4
    mixtures = ("".join(chance.choices(pool, k=chance.randint(2, 12))) for _ in range(count))
    return ["", *FRAGMENTS, *extra, *mixtures]


def revisions(pieces, count=40, seed=0):
    """One text made of `pieces`, as it grows, is edited and loses either end."""
    chance = random.Random(seed)
    text = ""
    versions = []
    for _ in range(count):
        new = "".join(piece[:200] for piece in chance.choices(pieces, k=chance.randint(1, 30)))
        start, end = sorted(chance.randint(0, len(text)) for _ in range(2))
        edits = [text[:start] + new + text[end:], text[:end] + new, text[start:], new + text]
        text = chance.choice([text + new, *edits])
        versions.append(text)
    return versions
