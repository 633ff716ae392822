"""Reading a user's table into rows of prompts, responses and labels."""
