"""Writes the books as JSONL, and a tokenizer with one token for each byte, so that the example downloads nothing."""

import json
import os
from pathlib import Path

from tokenizers.pre_tokenizers import ByteLevel
from transformers import GPT2Tokenizer

books = sorted(Path(os.environ["DATA_DIR"]).glob("*.txt"))
Path("books.jsonl").write_text("".join(json.dumps({"text": book.read_text()}) + "\n" for book in books))
tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
GPT2Tokenizer(vocab={token: number for number, token in enumerate(tokens)}, merges=[]).save_pretrained("tokenizer")
