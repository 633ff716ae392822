"""The head of words: small networks on a frozen causal model's attention and hidden states."""
