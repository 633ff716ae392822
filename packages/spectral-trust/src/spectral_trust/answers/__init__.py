"""Tables of prompts and answers: reading them, generating answers, and labelling those."""
