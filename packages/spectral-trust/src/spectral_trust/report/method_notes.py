"""What each row of an evaluation's table is, in a sentence."""

from spectral_trust.detector.outcome import Result
from spectral_trust.families.catalogue import FAMILIES

_NOTES = {
    "default": "The attention families together: what gsp-cli fit gives.",
    "hybrid": "The default detector with hidden states and log-probabilities added.",
    "default+own": "The default detector with your own families added.",
    "relevance": "Whether the answer's new words look where the question points in the source.",
    "copying": "Whether the answer's words were copied from the prompt.",
    "anchored": "How each head's graph of the answer hangs together, and on the prompt.",
    "spectral": "How each head's graph of the answer alone hangs together.",
    "head_averaged": "The same graph with each layer's heads averaged.",
    "lap_eigvals": "How much attention the most attended tokens get from later tokens.",
    "sink": "How much attention the most attended tokens get, their own included.",
    "lookback": "How much the answer attends to the prompt and not to itself.",
    "attention_score": "How much each token of the answer attends to itself.",
    "topological": "How far the answer lies from the prompt, taking attention as nearness.",
    "hybrid_spectral": "How smoothly the hidden states vary over the answer's attention graph.",
    "hidden_probe": "The answer's mean hidden state, with no attention.",
    "log_probability": "How sure the model was of the answer's tokens.",
    "argument_probability": "How sure the model was of a call's values.",
    "length": "The numbers of tokens alone. If this does well, length gives the labels away.",
}


def method_note(result: Result) -> str:
    """The sentence for a method. Another built-in family is explained by its docstring."""
    if result.name in _NOTES:
        return _NOTES[result.name]
    if result.name in FAMILIES:
        return (FAMILIES[result.name].compute.__doc__ or "").strip().partition("\n")[0]
    return "A family of your own, under the same probe as the others."
