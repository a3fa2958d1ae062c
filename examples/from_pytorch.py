"""A module in int8, through quench.compile and through torch.compile."""

import torch

import quench

module = torch.nn.TransformerEncoderLayer(128, 4, batch_first=True).eval()
x = torch.randn(8, 50, 128)

model = quench.compile(module, x, quant="int8")
print(model.summary())
print(f"{quench.evaluate(model, module, x).snr_db:.1f} dB")

fast = torch.compile(module, backend="quench", options={"quant": "int8", "strict": True})
with torch.no_grad():
    print(fast(x).shape)
