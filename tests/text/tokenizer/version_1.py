"""Runs in a Python that has tokenizers 1, which transformers cannot share one with.

Loads the tokenizer.json of argument 1, saves it as argument 2, and answers a list of texts on
standard input with each one's ids, its ids with special tokens, and their text with and without.
"""

import json
import sys

from tokenizers import Tokenizer

Tokenizer.from_file(sys.argv[1]).save(sys.argv[2], pretty=False)
tokenizer = Tokenizer.from_file(sys.argv[2]).compile()
answers = []
for text in json.load(sys.stdin):
    bare, framed = (tokenizer.encode(text, add_special_tokens=flag).ids for flag in (False, True))
    decoded = [tokenizer.decode(framed, skip_special_tokens=flag) for flag in (False, True)]
    answers += [bare, framed, *decoded]
json.dump(answers, sys.stdout)
