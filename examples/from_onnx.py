"""A language model in model.onnx, calibrated on the tokens in data.npy, to static FP8."""

import numpy as np
from torch.utils.data import DataLoader

import quench

loader = DataLoader(np.load("data.npy"), batch_size=10)
quench.compile("model.onnx", quant="fp8-static", calib=loader).save("model.qnch")
