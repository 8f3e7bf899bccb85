"""Serves examples/chat, unchanged, on `local`. Its packages are stand-ins that echo the prompt."""

import json
import shutil

import httpx
import pytest

from tests.lab.user import REPOSITORY

pytestmark = pytest.mark.local

STAND_INS = {
    "torch": "tensor = list",
    "transformers": """
        import queue

        class AutoTokenizer:
            eos_token_id = "<end>"

            @classmethod
            def from_pretrained(cls, name):
                return cls()

            def apply_chat_template(self, messages, **options):
                return {"input_ids": messages[-1]["content"].split()}

        class AutoModelForCausalLM:
            @classmethod
            def from_pretrained(cls, name):
                return cls()

            def float(self):
                return self

            def generate(self, input_ids, max_new_tokens, streamer, stopping_criteria):
                for token in [*input_ids, "<end>"][:max_new_tokens]:
                    streamer.put("" if token == "<end>" else token.upper())
                    if any(stops(input_ids, None)[0] for stops in stopping_criteria):
                        break
                streamer.put(None)
                return {(0, -1): token}

        class TextIteratorStreamer(queue.Queue):
            def __init__(self, tokenizer, **options):
                super().__init__()

            def __iter__(self):
                return iter(self.get, None)
        """,
}


def test_it_answers_whole_and_as_a_stream(user):
    shutil.copytree(REPOSITORY / "examples/chat", user.work / "examples/chat")
    for name, code in STAND_INS.items():
        user.write(f"site/{name}.py", code)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        user.write(f"site/{name}-1.dist-info/METADATA", metadata)  # so that pip is satisfied
    offline = "--env", f"PYTHONPATH={user.work}/site", "--env", "PIP_NO_INDEX=1"
    up = "serve", "up", "-y", "examples/chat/service.yaml", "--infra", "local", "--cpus", "1+"
    url = user(*up, *offline).out.strip()

    with httpx.Client(base_url=f"{url}/v1", timeout=90, trust_env=False) as web:

        def ask(**options):
            messages = [{"role": "user", "content": "a b c"}]
            return web.post("/chat/completions", json={"messages": messages, **options})

        assert "SmolLM2" in web.get("/models").json()["data"][0]["id"]
        for options, text, ending in (({}, "ABC", "stop"), ({"max_tokens": 2}, "AB", "length")):
            (choice,) = ask(**options).json()["choices"]
            assert (choice["message"]["content"], choice["finish_reason"]) == (text, ending)
        *events, last = ask(stream=True).text.replace("data: ", "").strip().split("\n\n")
        choices = [json.loads(event)["choices"][0] for event in events]
        assert [each["delta"]["content"] for each in choices] == ["A", "B", "C", ""]
        assert (choices[-1]["finish_reason"], last) == ("stop", "[DONE]")
        assert ask(messages=[]).status_code == 400
    user("serve", "down", "-y", "chat")
