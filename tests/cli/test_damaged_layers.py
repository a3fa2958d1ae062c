"""A layer whose operands are wrong is refused by name; it never crashes."""

from dataclasses import replace

import numpy as np
import test_layers
import test_microsoft_operators
import test_recurrent
from conftest import Quench, RefusedError
from layer_cases import Case, Draw, each_case

CASES = {
    case.operator: case
    for case in [
        *test_layers.NORMS,
        *test_layers.SAMPLING,
        *test_layers.DETECTION,
        *test_layers.SIGNALS,
        *test_microsoft_operators.ATTENTIONS,
        *(test_recurrent.recurrent(name, given) for name, given, _ in test_recurrent.FORMS),
    ]
}


def damaged(array: np.ndarray, generator: np.random.Generator) -> np.ndarray | None:
    shape = list(array.shape) or [1]
    shape[generator.integers(len(shape))] = generator.choice([0, 1, 11])
    forms = [None, array[None], np.resize(array, shape), np.resize(array, shape[1:]), array > 0]
    return forms[generator.integers(len(forms))]


@each_case(list(CASES.values()))
def test_is_refused_by_name_unless_it_is_still_valid(quench: Quench, case: Case) -> None:
    generator = np.random.default_rng(0)
    refusals = []
    for _ in range(8):
        operands = list(case.operands(Draw(), 2, 5))
        index = generator.choice([i for i, array in enumerate(operands) if array is not None])
        operands[index] = damaged(operands[index], generator)
        changed = replace(case, operands=lambda *_, given=operands: given, constants=[])
        model, runs = changed.build()
        try:
            quench.run(quench.save(model), runs[0], "--tune", "off")
        except RefusedError as refusal:
            refusals.append(str(refusal))
    assert refusals
    assert all('node "y"' in refusal for refusal in refusals), refusals
