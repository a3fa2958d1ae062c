"""A chat with a small language model in 8 bits. It needs transformers; an empty line ends it."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import quench

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
model = quench.compile(module, quant="int8")

messages = []
print("> ", end="", flush=True)
while question := sys.stdin.readline().strip():
    messages.append({"role": "user", "content": question})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    tokens, answer = [], ""
    for token in model.generate(prompt, 256, stop=tokenizer.eos_token_id, stream=True):
        tokens.append(token)
        # A character may take several tokens.
        text = tokenizer.decode(tokens, skip_special_tokens=True).rstrip("\ufffd")
        print(text[len(answer) :], end="", flush=True)
        answer = text
    messages.append({"role": "assistant", "content": answer})
    print("\n> ", end="", flush=True)
